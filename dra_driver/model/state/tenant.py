"""A claim's shares of one device, as the limiter's files show them."""

from dataclasses import dataclass

from dra_driver.model.state.record import ShareBounds


@dataclass(frozen=True)
class Tenant:
    name: str
    """The claim's UID and the device's name."""
    device: str
    """The UUID of the GPU or the MIG device."""
    bounds: ShareBounds


@dataclass(frozen=True)
class Activity:
    """What a tenant's processes say of their last moments. Any of it may be a lie."""

    busy: bytes = b""
    """For each tick, oldest first, how many of them had work on the GPU. Empty if none had."""
    turns: tuple[int, ...] = ()
    """For the same ticks, how long those keep the GPU when their turns come, together."""
    held: bool = False
    """A launch had to wait for its allowance."""


@dataclass(frozen=True)
class Allowance:
    part: float
    """Of the GPU's time."""
    speed: float
    """Of a process's time with work queued, the part in which that work runs."""


@dataclass(frozen=True)
class Measurement:
    """What NVML says that a share's processes hold."""

    bytes: int = 0
    """Of those that have no other share of the device."""
    joint_bytes: int = 0
    """Of those that have it among several, which NVML's figure cannot be divided between."""
    joint_shares: int = 0
    """How many that is."""
