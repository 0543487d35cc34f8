"""Tuning glibc's allocator. On other systems these do nothing."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# mallopt's numbers for its settings.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
LARGEST_REUSED_BLOCK = 2**25  # bytes; the most that glibc allows
MOST_KEPT_FREE = 2**28


def reuse_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each layer would fault them in again."""
    if _GLIBC:
        _GLIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BLOCK)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, MOST_KEPT_FREE)


def release_freed_memory() -> None:
    """Between steps whose blocks differ in size, where the gaps would add up to gigabytes."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
