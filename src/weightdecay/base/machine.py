"""The memory and cores that this process may use, under a container's or the shell's limits too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from weightdecay.base.errors import InputError

_ALWAYS_FITS = 2**26  # bytes


def free_memory() -> float:
    """Bytes that this process may still take."""
    import psutil

    process = psutil.Process()
    free, used = psutil.virtual_memory().available, process.memory_info()
    if hasattr(process, "rlimit"):
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) > 0:
                free = min(free, limit - taken)
    return min(free, cgroup_memory())


def has_memory(n_bytes: float) -> bool:
    return n_bytes <= _ALWAYS_FITS or n_bytes <= free_memory()


def require_memory(n_bytes: float, purpose: str) -> None:
    """Refuse, before anything is allocated, work that can't fit."""
    if not has_memory(n_bytes):
        free = free_memory()
        raise InputError(
            f"{purpose} would need about {n_bytes / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free."
        )


def reuse_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones instead of mapping fresh pages for each."""
    np.empty(2**25 - 2**16, np.uint8)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cgroup_cores()))


def cgroup_memory(root: Path = Path("/")) -> float:
    """The least room that any enclosing control group has left. Pages of files don't count: they can be dropped."""
    room = math.inf
    versions = ("memory.max", ("anon", "shmem")), ("memory.limit_in_bytes", ("total_rss", "total_shmem"))
    for group in _cgroups("memory", root):
        for limit_file, held in versions:
            with suppress(OSError, ValueError):  # the other version's file, or the word "max"
                limit = int((group / limit_file).read_text())
                usage = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                room = min(room, limit - sum(int(usage.get(kind, 0)) for kind in held))
    return room


@cache
def cgroup_cores(root: Path = Path("/")) -> float:
    """The tightest CPU quota, in cores."""
    cores = math.inf
    versions = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    for group in _cgroups("cpu", root):
        for files in versions:
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in files for word in (group / name).read_text().split())
                if quota > 0:
                    cores = min(cores, quota / period)
    return cores


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits bind it too."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / each for each in (group, *group.parents))
