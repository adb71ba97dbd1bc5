"""How much more of the host's memory a process, a container or the node may take."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By a hierarchy's controllers: its mount, its files of the limit and of the use, and the prefix of its totals.
_HIERARCHIES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_TOP = "sys/fs/cgroup"
# Each cgroup from the top down to a pod's has one of these in its name, with either of kubelet's cgroup drivers.
_ABOVE_CONTAINERS = ("kube", "pod", "burstable", "besteffort")


def spare_memory(root: Path = Path("/")) -> int | None:
    """In bytes, under the tightest limit of this process's cgroup and those above. None if it sees no limit."""
    lines = (line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines())
    return spare_memory_in(root, [(kind, PurePosixPath(path.lstrip("/"))) for _, kind, path in lines])


def spare_memory_in(root: Path, cgroups: Iterable[tuple[str, PurePosixPath]]) -> int | None:
    """The same for these cgroups, each with the controllers of its hierarchy."""
    return min((it for kind, own in cgroups if kind in _HIERARCHIES for it in _spares(root, kind, own)), default=None)


def cgroups_of_container(root: Path, container_id: str) -> list[tuple[str, PurePosixPath]]:
    """Empty if it has none. `root` is the host's."""
    tops = ((kind, root / _TOP / mount) for kind, (mount, *_) in _HIERARCHIES.items())
    return [(kind, PurePosixPath(it.relative_to(top))) for kind, top in tops for it in _named(top, container_id)]


def _named(directory: Path, container_id: str) -> Iterator[Path]:
    with suppress(OSError):
        for each in (it for it in directory.iterdir() if it.is_dir()):
            if container_id in each.name and "conmon" not in each.name:
                yield each
            elif any(word in each.name for word in _ABOVE_CONTAINERS):
                yield from _named(each, container_id)


def _spares(root: Path, kind: str, own: PurePosixPath) -> Iterator[int]:
    mount, limit_file, use_file, prefix = _HIERARCHIES[kind]
    # A container may have its own cgroup mounted as the top, and so lack the lower ones.
    for directory in (root / _TOP / mount / each for each in (own, *own.parents)):
        with suppress(OSError, ValueError):  # no limit is written as "max"
            limit = int((directory / limit_file).read_text())
            used = int((directory / use_file).read_text())
            figures = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            cached = sum(int(figures.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
            yield limit - used + cached


def node_memory(meminfo: Path) -> tuple[int, int]:
    """The bytes that are available, as kubelet counts them for its evictions, and the total."""
    lines = map(str.split, meminfo.read_text().splitlines())
    kib = {name: int(amount) for name, amount, *_ in lines}
    return 1024 * (kib["MemFree:"] + kib["Inactive(file):"]), 1024 * kib["MemTotal:"]
