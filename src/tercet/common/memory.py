"""Measuring memory, checking that an allocation fits, and tuning the allocator."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from tercet.common import cgroups
from tercet.common.errors import TercetError

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_DEFAULT_MMAP_MAX = 65536


def get_free_bytes() -> int:
    """The memory that this process can still allocate, within the limits of its cgroups."""
    system_bytes = int(psutil.virtual_memory().available)
    cgroup_bytes = cgroups.get_available_bytes()
    return system_bytes if cgroup_bytes is None else min(system_bytes, cgroup_bytes)


def require_memory(
    required_bytes: int, purpose: str, advice: str, free_bytes: int | None = None
) -> None:
    """Raise unless `required_bytes` are free. The message starts with `purpose`."""
    free_bytes = get_free_bytes() if free_bytes is None else free_bytes
    if required_bytes > free_bytes:
        raise TercetError(
            f"{purpose} needs about {required_bytes / 2**30:,.1f} GB of memory "
            f"and {free_bytes / 2**30:,.1f} GB is free. {advice}"
        )


def get_peak_rss_mb() -> float:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 2**20
    if sys.platform == "linux":  # on Linux, getrusage includes the parent process's peak
        status = Path("/proc/self/status").read_bytes()
        return int(status.partition(b"VmHWM:")[2].split()[0]) / 2**10
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


@contextmanager
def reuse_freed_memory() -> Iterator[None]:
    """Keep freed blocks in the heap until the context ends.

    glibc returns every block over 32 MB to the kernel, so each step would page-fault on its
    score matrices again, which costs as much as computing them.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
