# mypy: allow-untyped-calls
"""The shape of the tile of scores that fits this processor's vector registers."""

import platform
from typing import Literal, NamedTuple

from numba.core import codegen, config


class Blocking(NamedTuple):
    """A tile needs vectors * width registers for sums, `vectors` for rows and one for a column."""

    lanes: int  # floats in a register
    vectors: int  # registers down the tile
    width: int  # columns across it
    fused: bool  # whether multiply-add is one instruction


def blocking_for(architecture: str, features: str) -> Blocking:
    """The tile for an LLVM feature list such as "+avx,+fma,-avx512f". Any tile runs anywhere."""
    present = set(features.split(","))
    if architecture.lower() in ("arm64", "aarch64"):
        return Blocking(lanes=4, vectors=4, width=5, fused=True)
    if "+avx512f" in present:
        return Blocking(lanes=16, vectors=4, width=6, fused=True)
    if {"+avx", "+fma"} <= present:
        return Blocking(lanes=8, vectors=2, width=6, fused=True)
    return Blocking(lanes=8 if "+avx" in present else 4, vectors=2, width=4, fused=False)


def byte_products_for(features: str) -> Literal["vnni", "avx2"] | None:
    """How to sum four byte products in each lane of a tile's register, if there is a fast way."""
    present = set(features.split(","))
    if "+avx512f" in present:
        return "vnni" if "+avx512vnni" in present else None
    if {"+avx", "+fma", "+avx2"} <= present:
        return "vnni" if "+avxvnni" in present else "avx2"
    return None


def _target_features() -> str:
    """What numba compiles for: the host, unless NUMBA_CPU_FEATURES says otherwise."""
    chosen = config.CPU_FEATURES  # type: ignore[attr-defined]
    return str(codegen.get_host_cpu_features() if chosen is None else chosen)


LANES, VECTORS, WIDTH, FUSED = blocking_for(platform.machine(), _target_features())
HEIGHT = LANES * VECTORS
BYTE_PRODUCTS = byte_products_for(_target_features())
# AVX2 first adds byte products in pairs, in 16 bits. 2 x 255 x 64 fits, and 2 x 255 x 65 does not.
COLUMN_REACH = 64 if BYTE_PRODUCTS == "avx2" else 127
