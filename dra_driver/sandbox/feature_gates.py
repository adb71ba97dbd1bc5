"""The flags that give the control plane of each Kubernetes version the gates that a user asks for."""

from collections.abc import Set
from typing import NamedTuple

from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, DEVICE_TAINTS, OPTIONAL_GATES, Version

# The first version that refuses to turn each off. A later one no longer knows its name.
_LOCKED_FROM = {"DRAExtendedResource": (1, 37, 0), DEVICE_TAINTS: (1, 38, 0)}


class GateFlags(NamedTuple):
    common: tuple[str, ...]
    """For the API server, the scheduler and the controller manager."""
    api_server: tuple[str, ...]
    locked_on: tuple[str, ...]
    """The gates that are on although they were not asked for."""


def gate_flags(version: Version, gates: Set[str]) -> GateFlags:
    """DeviceTaintRules come with DRADeviceTaints."""
    locked = [gate for gate, first in _LOCKED_FROM.items() if version >= first]
    settings = {gate: gate in gates for gate in OPTIONAL_GATES if gate not in locked}
    # A component does not start with a gate on that depends on one that is off.
    if version >= (1, 35, 0) and DEVICE_TAINTS in settings:
        settings["DRADeviceTaintRules"] = settings[DEVICE_TAINTS]
    if version >= (1, 37, 0) and CONSUMABLE_CAPACITY not in gates:
        settings["DRAFractionalCapacityRange"] = False
    api_server = []
    if DEVICE_TAINTS in gates and version < (1, 37, 0):
        rules_api = "v1alpha3" if version < (1, 36, 0) else "v1beta2"
        api_server.append(f"--runtime-config=resource.k8s.io/{rules_api}=true")
    listed = ",".join(f"{gate}={str(is_on).lower()}" for gate, is_on in settings.items())
    return GateFlags((f"--feature-gates={listed}",), tuple(api_server), tuple(it for it in locked if it not in gates))
