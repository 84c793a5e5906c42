"""Determines the memory limit of this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEBIBYTE = 1 << 20
PHYSICAL_MEMORY_FRACTION = 0.75  # the rest is for the operating system and other processes


def get_memory_limit_mib(root: Path = Path("/")) -> int:
    """Return the lowest of the cgroups' limits and a fraction of the physical memory."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [int(PHYSICAL_MEMORY_FRACTION * physical_bytes)]
    for path in _find_cgroup_limit_files(root):
        with suppress(OSError, ValueError):  # a cgroup with no limit has no file, or "max"
            limits.append(int(path.read_text()))
    return min(limits) // MEBIBYTE


def _find_cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Yield the files of this process's cgroup and its ancestors, for cgroup v1 and v2."""
    cgroup_list = root / "proc/self/cgroup"
    for line in cgroup_list.read_text().splitlines() if cgroup_list.exists() else ():
        _, controllers, name = line.split(":", 2)
        cgroup = PurePosixPath(name.lstrip("/"))
        for directory in cgroup, *cgroup.parents:
            if not controllers:
                yield root / "sys/fs/cgroup" / directory / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / directory / "memory.limit_in_bytes"
