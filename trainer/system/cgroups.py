"""The limits that a container, Slurm or systemd sets on Linux, in versions 1 and 2 of control groups."""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path

PROCESS = Path("/proc/self")


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for folder in _folders(PROCESS, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                yield int((folder / name).read_bytes())


def cpu_quotas() -> Iterator[float]:
    """In cores."""
    for folder in _folders(PROCESS, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No quota is `max` in version 2, and -1 in version 1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (folder / name).read_bytes().split())
                if quota > 0:
                    yield quota / period


@functools.cache
def _folders(process: Path, controller: str) -> list[Path]:
    """Those of the process's own group and of each above it, since the limits of all of them hold."""
    try:
        memberships, mounts = (
            (process / name).read_text("utf-8", "surrogateescape").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return []
    # Version 2 has one hierarchy, which names no controller.
    groups: dict[str, Path] = {}
    for _, names, path in (line.split(":", 2) for line in memberships):
        groups |= dict.fromkeys(names.split(","), Path(path))
    folders = []
    for line in (line for line in mounts if " - cgroup" in line):
        _, _, _, root, mount_point, *_, kind, _, options = map(_unescaped, line.split(" "))
        if kind == "cgroup2" or controller in options.split(","):
            group = groups.get("" if kind == "cgroup2" else controller, Path(root))
            # A container mounts only its own part of the hierarchy.
            inner = group.relative_to(root) if group.is_relative_to(root) else Path()
            folders += [mount_point / level for level in (inner, *inner.parents)]
    return folders


def _unescaped(field: str) -> str:
    """mountinfo writes blanks and backslashes in octal, and the names of systemd's units have backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
