"""What this process may use. In a container that is less than the machine has."""

import os
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath

import numba

SURELY_FITS = 256 << 20

THREAD_SHARE: ContextVar[int | None] = ContextVar("thread_share", default=None)
"""Set while several models train side by side."""


def require_memory(size: int, purpose: str) -> None:
    """Refuse at once what the system would grant, and later kill the process for."""
    if size > SURELY_FITS and size > (limit := memory_limit()):
        raise ValueError(f"{purpose} would take {size:,} bytes, but this process may have {limit:,} bytes of memory")


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of the control groups that this process is in."""
    import psutil

    limits = [psutil.virtual_memory().total]
    with suppress(OSError):  # only Linux has them
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                limits += _limits_above(root / "sys/fs/cgroup", group, "memory.max")
            elif "memory" in controllers.split(","):
                limits += _limits_above(root / "sys/fs/cgroup/memory", group, "memory.limit_in_bytes")
    return min(limits)


def _limits_above(mount: Path, group: str, name: str) -> list[int]:
    """A container may see its own group at the top of the mount, or under its full path."""
    path = PurePosixPath(group.lstrip("/"))
    limits = []
    for folder in (path, *path.parents):
        with suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int((mount / folder / name).read_text()))
    return limits


def default_threads() -> int:
    """Numba's count. Unless the user has chosen that, a container's quota of cores bounds it."""
    if share := THREAD_SHARE.get():
        return share
    count: int = numba.config.NUMBA_NUM_THREADS
    with suppress(ValueError):  # Numba's pool has not started, and asking it would start it
        numba.threading_layer()
        count = numba.get_num_threads()
    return count if "NUMBA_NUM_THREADS" in os.environ else min(count, _usable_cores())


@cache
def _usable_cores() -> int:
    from loky import cpu_count

    return int(cpu_count())
