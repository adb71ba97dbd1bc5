"""What a cluster can do, as one small value."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.common.errors import DriverError, quote, suggest

PARTITIONABLE_DEVICES = "DRAPartitionableDevices"
CONSUMABLE_CAPACITY = "DRAConsumableCapacity"
DEVICE_TAINTS = "DRADeviceTaints"
OPTIONAL_GATES = (PARTITIONABLE_DEVICES, CONSUMABLE_CAPACITY, DEVICE_TAINTS, "DRAExtendedResource")


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return ".".join(map(str, self))


_OLDEST = Version(1, 34, 0)


def parse_version(text: str) -> Version:
    """Takes vendors' forms too, such as v1.34.3-gke.100. A missing patch number counts as 0."""
    match = re.fullmatch(r"v?([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,4}))?(?:[-+].*)?", text)
    if not match:
        raise DriverError(f"{quote(text)} is not a Kubernetes version; write it like 1.36.3")
    version = Version(*(int(part or 0) for part in match.groups()))
    if version < _OLDEST:
        raise DriverError(f"Kubernetes {version} has no resource.k8s.io/v1; the driver needs 1.34 or later")
    return version


def min_compatibility_of(info: dict[str, str]) -> Version:
    """From the API server's /version. It is the minor version before its own, unless it emulates an older one."""
    version = parse_version(info["gitVersion"])
    reported = re.match(r"[0-9]+", info.get("minCompatibilityMinor", ""))
    minor = int(reported[0]) if reported else version.minor - 1
    return max(Version(version.major, minor, 0), _OLDEST)


def parse_gates(text: str) -> frozenset[str]:
    """`all`, `none`, or gate names with commas between."""
    if text in ("all", "none"):
        return frozenset(OPTIONAL_GATES if text == "all" else ())
    for gate in text.split(","):
        if gate not in OPTIONAL_GATES:
            raise DriverError(f"unknown gate {quote(gate)}; {suggest(gate, ['all', 'none', *OPTIONAL_GATES])}")
    return frozenset(text.split(","))


@dataclass(frozen=True)
class Features:
    version: Version
    """The API server's."""
    gates: frozenset[str]
    min_compatibility: Version | None = None
    """The oldest that the skew policy lets the scheduler be. None if it is known to have the API server's version."""
    stated_scheduler: Version | None = None
    """An administrator's word that no scheduler is older."""
    kubelet: Version | None = None
    """That of the node whose devices are laid out."""
