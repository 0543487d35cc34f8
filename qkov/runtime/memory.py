"""Tuning glibc's allocator. On other systems these do nothing."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # mallopt's names for its settings


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each layer would fault them in again."""
    if _GLIBC:
        _GLIBC.mallopt(MMAP_THRESHOLD, 2**25)
        _GLIBC.mallopt(TRIM_THRESHOLD, 2**28)


def release_freed_memory() -> None:
    """Between steps whose blocks differ in size, where the gaps would add up to gigabytes."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
