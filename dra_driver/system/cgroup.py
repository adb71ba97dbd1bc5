"""How much more memory this process and its children may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By a hierarchy's controllers: its mount, its files of the limit and of the use, and the prefix of its totals.
_HIERARCHIES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def spare_memory(root: Path = Path("/")) -> int | None:
    """In bytes, under the tightest limit of its cgroup and those above. None if it sees no limit."""
    return min(_spares(root), default=None)


def _spares(root: Path) -> Iterator[int]:
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in _HIERARCHIES:
            continue
        mount, limit_file, use_file, prefix = _HIERARCHIES[controllers]
        own = PurePosixPath(path.lstrip("/"))
        # A container may have its own cgroup mounted as the top, and so lack the lower ones.
        for directory in (root / "sys/fs/cgroup" / mount / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no limit is written as "max"
                limit = int((directory / limit_file).read_text())
                used = int((directory / use_file).read_text())
                figures = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                cached = sum(int(figures.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
                yield limit - used + cached
