"""What decides a pod's node, apart from that node's labels and taints, its CPU and its memory."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from dra_driver.model.common.objects import Object

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str
    """Empty: all of the node's."""

    def conflicts_with(self, other: "HostPort") -> bool:
        return self[:2] == other[:2] and (self.address == other.address or not (self.address and other.address))


class PodConstraints(NamedTuple):
    resources: Mapping[str, int] = MappingProxyType({})
    """Its other requests, such as for ephemeral storage and for extended resources."""
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[Object, ...] = ()
    """The PodAffinityTerms that it requires, as are those of the next."""
    anti_affinity: tuple[Object, ...] = ()
    spread: tuple[Object, ...] = ()
    """Its TopologySpreadConstraints that may keep it waiting."""
    volume_claims: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, spec: Object, resources: Mapping[str, int]) -> "PodConstraints":
        affinity = spec.get("affinity", {})
        ports = (port for each in containers_of(spec) for port in each.get("ports", ()) if port.get("hostPort"))
        found = cls(
            resources,
            tuple(
                HostPort(it["hostPort"], it.get("protocol", "TCP"), it.get("hostIP", "").replace("0.0.0.0", ""))
                for it in ports
            ),
            tuple(affinity.get("podAffinity", {}).get(REQUIRED, ())),
            tuple(affinity.get("podAntiAffinity", {}).get(REQUIRED, ())),
            tuple(it for it in spec.get("topologySpreadConstraints", ()) if it["whenUnsatisfiable"] == "DoNotSchedule"),
            tuple(
                f"{name}-{each['name']}" if "ephemeral" in each else each["persistentVolumeClaim"]["claimName"]
                for each in spec.get("volumes", ())
                if each.keys() & {"ephemeral", "persistentVolumeClaim"}
            ),
        )
        return found if any(found) else NO_CONSTRAINTS


NO_CONSTRAINTS = PodConstraints()


def containers_of(spec: Object) -> list[Object]:
    return [*spec.get("initContainers", ()), *spec["containers"]]
