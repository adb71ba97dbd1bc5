"""What a ResourceClaim requests."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.common.names import MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, stored_amount
from dra_driver.model.kube.taint import Taint, Toleration

_PROFILE = re.compile(r"""profile['"\]]*(?:\.orValue\([^)]*\))?\s*==\s*['"]([^'"]+)['"]""")


@dataclass(frozen=True, slots=True)
class ExactRequest:
    """A request's `exactly`, or an entry of its `firstAvailable`."""

    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None: all."""
    capacity: tuple[tuple[str, int], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    admin_access: bool = False
    name: str = ""

    @classmethod
    def of(cls, name: str, fields: Object) -> "ExactRequest":
        amounts = fields.get("capacity", {}).get("requests", {})
        return cls(
            fields.get("deviceClassName", ""),
            expressions(fields),
            None if fields.get("allocationMode") == "All" else fields.get("count", 1),
            tuple((key, stored_amount(value)) for key, value in amounts.items()),
            tuple(map(Toleration.of, fields.get("tolerations", ()))),
            bool(fields.get("adminAccess")),
            name,
        )

    @property
    def profile(self) -> str | None:
        return next((match[1] for match in map(_PROFILE.search, self.selectors) if match), None)

    @property
    def memory_mib(self) -> int | None:
        amount = dict(self.capacity).get("memory")
        return amount and -(-amount // MIB)

    @property
    def mode(self) -> str:
        """A share of a partition is a Share."""
        if self.device_class == SHARE_CLASS:
            return "Share"
        if self.device_class == MIG_CLASS or any("profile" in each for each in self.selectors):
            return "MIG"
        return "Share" if self.capacity else "Whole"

    def untolerated(self, taints: Iterable[Taint]) -> list[Taint]:
        return [it for it in taints if it.is_blocking and not any(each.tolerates(it) for each in self.tolerations)]


class DeviceConstraint(NamedTuple):
    attribute: str
    is_distinct: bool
    requests: tuple[str, ...]
    """Empty: all of its claim's."""


class DeviceRequest(NamedTuple):
    claim: str
    """Tells the requests of one claim from those of a pod's other claims."""
    name: str
    alternatives: tuple[ExactRequest, ...]
    """In the order in which they are tried."""
    constraints: tuple[DeviceConstraint, ...] = ()
    """Those of its claim."""


def expressions(fields: Object) -> tuple[str, ...]:
    """Those of the `selectors` of a request, a DeviceClass or a DeviceTaintRule."""
    return tuple(each["cel"]["expression"] for each in fields.get("selectors", ()) if "cel" in each)


def requests_of(spec: Object) -> tuple[DeviceRequest, ...]:
    """`spec` is a ResourceClaim's."""
    devices = spec.get("devices", {})
    constraints = tuple(
        DeviceConstraint(
            each.get("matchAttribute") or each.get("distinctAttribute", ""),
            "matchAttribute" not in each,
            tuple(each.get("requests", ())),
        )
        for each in devices.get("constraints") or ()
    )
    requests = []
    for request in devices.get("requests") or ():
        name = request["name"]
        listed = tuple(ExactRequest.of(f"{name}/{each['name']}", each) for each in request.get("firstAvailable", ()))
        requests.append(
            DeviceRequest("", name, listed or (ExactRequest.of(name, request.get("exactly", {})),), constraints)
        )
    return tuple(requests)
