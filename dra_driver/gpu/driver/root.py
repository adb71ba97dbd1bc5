"""The directory under which NVIDIA's driver is installed."""

import os
import platform
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from dra_driver.model.common.errors import DriverError
from dra_driver.system.caches import Note

NVML_LIBRARY = "libnvidia-ml.so.1"

_MULTIARCH = f"lib/{platform.machine()}-linux-gnu"
_LIBRARY_DIRECTORIES = (
    *("/usr/lib64", f"/usr/{_MULTIARCH}", "/lib64", f"/{_MULTIARCH}", "/usr/lib", "/"),
    f"/usr/{_MULTIARCH}/nvidia/current",  # Debian
    "/usr/lib/nvidia/tesla",  # Bottlerocket
    *("/usr/local/lib", "/usr/local/glibc/lib", "/usr/local/glibc/usr/lib"),  # Talos
)
_PROGRAM_DIRECTORIES = (
    *("/usr/bin", "/usr/sbin", "/bin", "/sbin", "/opt/bin", "/"),
    "/usr/lib/nvidia/current",  # Debian
    "/usr/libexec/nvidia/tesla/bin",  # Bottlerocket
    *("/usr/local/bin", "/usr/local/sbin", "/usr/local/glibc/sbin"),  # Talos
)
_ELF_64 = b"\x7fELF\x02"
_MOST_LINKS = 40
# The GPU Operator's, GKE's, and a driver installed on the host.
_USUAL_ROOTS = ("/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/")


@dataclass(frozen=True)
class DriverRoot:
    """An `inside` path is absolute, as seen by a process that has this directory as its root."""

    path: Path
    """Where this process sees it."""
    host_path: Path
    """Where the container runtime sees it."""
    host: Path = Path("/")
    """Where this process sees the host's own root."""
    note: Note = field(default=lambda _directory: None, compare=False, repr=False)
    """Called with each directory in which a name is looked up, so that a cache can watch it."""

    def local(self, inside: PurePosixPath | str) -> Path:
        return self.path / str(inside).lstrip("/")

    def on_host(self, inside: PurePosixPath | str) -> str:
        return str(self.host_path / str(inside).lstrip("/"))

    def follow(self, inside: PurePosixPath | str) -> PurePosixPath | None:
        """Follows links without leaving the root, as absolute ones otherwise would. None for a loop."""
        # With text, since a scan follows hundreds of paths and pathlib would take most of its time.
        top = str(self.path).rstrip("/")
        resolved = ""
        pending = str(inside).split("/")
        links = 0
        while pending and links <= _MOST_LINKS:
            part = pending.pop(0)
            self.note(top + resolved or "/")
            if part == "..":
                resolved = resolved.rpartition("/")[0]
            elif part in ("", "."):
                continue
            elif os.path.islink(f"{top}{resolved}/{part}"):
                target = os.readlink(f"{top}{resolved}/{part}")
                pending[:0] = target.split("/")
                resolved = "" if target.startswith("/") else resolved
                links += 1
            else:
                resolved += f"/{part}"
        return None if pending else PurePosixPath(resolved or "/")

    def resolve(self, inside: PurePosixPath | str) -> PurePosixPath | None:
        """As `follow`, but None if nothing is there."""
        resolved = self.follow(inside)
        return resolved if resolved and os.path.exists(self.local(resolved)) else None

    def find(self, name: str, directories: Iterable[str]) -> PurePosixPath | None:
        return next(filter(None, (self.resolve(PurePosixPath(directory, name)) for directory in directories)), None)

    def library_directory(self) -> PurePosixPath:
        for directory in self._library_directories():
            resolved = self.find(NVML_LIBRARY, [directory]) and self.resolve(directory)
            if resolved:
                return resolved
        raise _not_under(NVML_LIBRARY, self)

    def find_nvml_library(self) -> PurePosixPath | None:
        return self.find(NVML_LIBRARY, self._library_directories())

    def nvml_library(self) -> PurePosixPath:
        if found := self.find_nvml_library():
            return found
        raise _not_under(NVML_LIBRARY, self)

    def _library_directories(self) -> Iterator[str]:
        """The usual ones, and then those in which the root's loader cache has a 64-bit NVML."""
        yield from _LIBRARY_DIRECTORIES
        cache = self.resolve("/etc/ld.so.cache")
        # In every format, the cache keeps its paths as C strings.
        entries = self.local(cache).read_bytes().split(b"\0") if cache else []
        for path in (os.fsdecode(entry) for entry in entries if entry.endswith(f"/{NVML_LIBRARY}".encode())):
            if library := self.resolve(path):
                with self.local(library).open("rb") as file:
                    if file.read(len(_ELF_64)) == _ELF_64:
                        yield os.path.dirname(path)

    def find_program(self, name: str) -> PurePosixPath | None:
        return self.find(name, _PROGRAM_DIRECTORIES)

    def program(self, name: str) -> Path:
        if found := self.find_program(name):
            return self.local(found)
        raise _not_under(name, self)

    def kernel_file(self, inside: str) -> Path:
        """A file of /proc or /sys: the root's own if it has those mounted, or else this process's."""
        top = PurePosixPath(inside).parts[1]
        mounted = self.local({"proc": "proc/devices", "sys": "sys/bus"}[top]).exists()
        return self.local(inside) if mounted else Path(inside)

    def of_host(self) -> "DriverRoot":
        """The host's own root, to look things up in."""
        return DriverRoot(self.host, Path("/"), self.host, self.note)

    def is_seen_from_a_container(self) -> bool:
        """Whether the host's /dev is mounted under `host`, and this process has another."""
        hosts = self.host / "dev"
        others = (self.host.stat().st_dev, Path("/dev").stat().st_dev)
        return hosts.exists() and hosts.stat().st_dev not in others


@dataclass(frozen=True)
class DriverRoots:
    """The places where the driver is or will be, in the order in which they are tried."""

    candidates: tuple[DriverRoot, ...]

    @classmethod
    def on_host(cls, host: Path, chosen: Path | None) -> "DriverRoots":
        """`host` is where this process sees the host's root, and `chosen` a path on the host."""
        whole = DriverRoot(host, Path("/"))
        paths = [chosen] if chosen else map(Path, _USUAL_ROOTS)
        return cls(tuple(DriverRoot(whole.local(whole.follow(str(path)) or str(path)), path, host) for path in paths))

    def find(self) -> DriverRoot:
        for root in self.candidates:
            if root.find_nvml_library():
                return root
        raise _not_under(NVML_LIBRARY, *self.candidates)

    def boot_id(self) -> str:
        """Read under the last candidate, so that it is the same before and after the driver is installed."""
        return self.candidates[-1].kernel_file("/proc/sys/kernel/random/boot_id").read_text().strip()


def _not_under(name: str, *roots: DriverRoot) -> DriverError:
    places = " or ".join(str(root.host_path) for root in roots)
    return DriverError(
        f"{name} is not under the driver root {places}; install it with the NVIDIA driver, "
        "or say where the driver is with the chart's nvidiaDriverRoot or with --driver-root"
    )
