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
class DriverFiles:
    machine: str
    """As `uname -m` prints it."""
    libraries: tuple[Library, ...]
    files: tuple[File, ...]
    sockets: tuple[File, ...]
    hook: str | None
    """The container toolkit's nvidia-cdi-hook or nvidia-ctk, if the node has one."""
