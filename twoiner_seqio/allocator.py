"""Tells glibc's allocator when to keep freed memory, and when to release it."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Else each training step faults its buffers in again, for a quarter of its time."""
    if _glibc:
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0)):
            _glibc.mallopt(option, value)


def release_freed_memory() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
