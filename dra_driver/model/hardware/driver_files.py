"""The parts of an installed NVIDIA driver that containers need. Every path is the host's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceNode:
    path: str
    host_path: str | None = None
    numbers: tuple[int, int] | None = None
    """Major and minor, from which the runtime makes the node when the host has none."""


@dataclass(frozen=True)
class Library:
    host_path: str
    names: tuple[str, ...]
    """The names by which programs load it, relative to a library directory."""


@dataclass(frozen=True)
class File:
    host_path: str
    container_path: str


@dataclass(frozen=True)
class Toolkit:
    """NVIDIA's container toolkit, whose hooks the runtime runs as the host's root."""

    hook: str
    """Its nvidia-cdi-hook or nvidia-ctk."""
    version: tuple[int, ...]
    ldconfig: str | None
    """The host's, which the hook runs in the container."""


@dataclass(frozen=True)
class DriverFiles:
    machine: str
    """As `uname -m` prints it."""
    version: str
    libraries: tuple[Library, ...]
    files: tuple[File, ...]
    sockets: tuple[File, ...]
    toolkit: Toolkit | None
    shell: str | None = None
    """The host's own, if it has one."""
