"""What a cluster can do, as one small value."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.errors import DriverError, quote, suggest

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


def parse_version(text: str) -> Version:
    """Takes vendors' forms too, such as v1.34.3-gke.100. A missing patch number counts as 0."""
    match = re.fullmatch(r"v?([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,4}))?(?:[-+].*)?", text)
    if not match:
        raise DriverError(f"{quote(text)} is not a Kubernetes version; write it like 1.36.3")
    version = Version(*(int(part or 0) for part in match.groups()))
    if version < (1, 34, 0):
        raise DriverError(f"Kubernetes {version} has no resource.k8s.io/v1; the driver needs 1.34 or later")
    return version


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
    gates: frozenset[str]
