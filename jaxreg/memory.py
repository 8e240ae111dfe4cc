"""Refusing at once what would otherwise be killed midway."""

from collections.abc import Iterator
from pathlib import Path

_SURELY_FITS = 2**28  # bytes
_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_FILES = {  # by controller: the limit, the usage, and the key of the reclaimable page cache
    "": ("memory.max", "memory.current", "inactive_file"),  # version 2
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def require(size: int, what: str, remedy: str) -> None:
    """Raise unless that many bytes are free on the host."""
    if not fits(size):
        raise MemoryError(
            f"{what} would need {size / 1e9:,.1f} GB, and {available() / 1e9:,.1f} GB is free. "
            + remedy
        )


def fits(size: int) -> bool:
    return size <= _SURELY_FITS or size <= available()


def available() -> int:
    """Return the free bytes of the machine or, if fewer, of the process's container."""
    import psutil  # only large problems pay for the import

    return min([psutil.virtual_memory().available, *_read_cgroup_headroom()])


def _read_cgroup_headroom() -> Iterator[int]:
    """Yield the free bytes of each control group that limits the process, its ancestors too."""
    lines = _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_key = _CGROUP_FILES[controller]
        relative = Path(group.lstrip("/"))
        for directory in (_CGROUP_ROOT / controller / p for p in (relative, *relative.parents)):
            try:
                limit, usage = (int((directory / f).read_text()) for f in (limit_file, usage_file))
                statistics = (directory / "memory.stat").read_text().splitlines()
            except (OSError, ValueError):  # the group is not mounted, or its limit is "max"
                continue
            yield max(limit - usage + int(dict(map(str.split, statistics)).get(cache_key, 0)), 0)
