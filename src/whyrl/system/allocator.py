"""Tuning of the C allocator, for processes that belong to whyrl."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Make glibc reuse large freed blocks, and not return them to the kernel at once.

    Otherwise each batch of images page-faults all of its memory in again. This affects the whole process, so
    only the `whyrl` command and whyrl's worker processes call it, never the library.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
