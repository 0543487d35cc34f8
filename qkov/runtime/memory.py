"""Tuning how memory is allocated on Linux. On other systems these do nothing."""

import ctypes
import os
import platform
from pathlib import Path

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# mallopt's numbers for its settings.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
LARGEST_REUSED_BLOCK = 2**25  # bytes; the most that glibc allows
MOST_KEPT_FREE = 2**28
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")  # where that is missing, torch would warn


def use_huge_pages() -> None:
    """New memory is then filled several times as fast. torch reads this at its first tensor."""
    if HUGE_PAGES.is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each layer would fault them in again."""
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BLOCK)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, MOST_KEPT_FREE)


def release_freed_memory() -> None:
    """Between steps whose blocks differ in size, where the gaps would add up to gigabytes."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
