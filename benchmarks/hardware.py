"""What the measurements ran on."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from qkov.circuits.architecture import Architecture
from qkov.kernels.machine import BYTE_PRODUCTS, LANES

PACKAGES = ("torch", "numpy", "numba", "faiss-cpu", "transformer_lens", "transformers", "dvc")


def describe(threads: int) -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    versions = ", ".join(f"{name} {_version(name)}" for name in PACKAGES)
    return (
        f"Hardware: {_processor()} ({get_host_cpu_name()}), {os.cpu_count()} CPUs, "
        f"{memory / 1e9:.0f} GB, {platform.system()} {platform.machine()}\n"
        f"Kernels:  threads {threads}, {32 * LANES}-bit vectors, "
        f"8-bit screen {BYTE_PRODUCTS or 'not available'}\n"
        f"Software: Python {platform.python_version()}, {versions}\n"
        f"Model:    {Architecture.load().source['name']}"
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor()


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"
