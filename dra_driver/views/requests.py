"""What claims ask for."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

from dra_driver.model.api.shares import MEMORY_CAPACITIES
from dra_driver.model.common.names import EXTENDED_RESOURCE, GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, format_bytes, parse_quantity
from dra_driver.planning.metrics.demand import profile_in
from dra_driver.planning.scheduling.nodes import tolerates
from dra_driver.views import text


def amount_of(quantity: object) -> int:
    """The API server takes larger ones than the driver does, and one tenant's must not spoil everyone's view."""
    try:
        return parse_quantity(quantity)
    except ValueError:
        return 1 << 62


@dataclass(frozen=True)
class Ask:
    """A request, or one of its alternatives."""

    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None: all."""
    capacity: tuple[tuple[str, int], ...] = ()
    tolerations: tuple[tuple[tuple[str, object], ...], ...] = ()
    """The fields of each."""
    admin_access: bool = False
    name: str = ""

    @classmethod
    def of(cls, name: str, fields: Object) -> "Ask":
        amounts = fields.get("capacity", {}).get("requests", {})
        return cls(
            fields["deviceClassName"],
            expressions(fields),
            None if fields.get("allocationMode") == "All" else fields.get("count", 1),
            tuple((key, amount_of(value)) for key, value in amounts.items()),
            tuple(tuple(each.items()) for each in fields.get("tolerations", ())),
            bool(fields.get("adminAccess")),
            name,
        )

    @property
    def profile(self) -> str | None:
        return profile_in(self.selectors)

    @property
    def memory_mib(self) -> int | None:
        amount = dict(self.capacity).get("memory")
        return amount and -(-amount // MIB)

    @property
    def mode(self) -> str:
        if self.device_class == SHARE_CLASS:
            return "Share"
        if self.device_class == MIG_CLASS or any("profile" in each for each in self.selectors):
            return "MIG"
        return "Share" if self.capacity else "Whole"

    def tolerates(self, taint: Object) -> bool:
        return any(tolerates(dict(each), taint) for each in self.tolerations)

    def _size(self) -> list[str]:
        compute = dict(self.capacity).get("compute")
        return [*([text.memory(self.memory_mib)] if self.memory_mib else []), *([f"{compute}%"] if compute else [])]

    def brief(self) -> str:
        """With no spaces, for a table."""
        what = ",".join(filter(None, (self.profile, *self._size()))) or self.mode.lower()
        return what if self.count == 1 else f"{self.count or 'all'}x({what})"

    def __str__(self) -> str:
        noun = {"Whole": "whole GPU", "Share": "share", "MIG": f"{self.profile or 'MIG'} partition"}[self.mode]
        size = " and ".join(self._size()).replace("%", "% of compute")
        several = f"a {noun}" if self.count == 1 else f"{self.count or 'all'} {noun}s"
        return several + (f" of {size}" if size else "")

    def as_json(self) -> Object:
        """A request's `exactly`."""
        amounts = {
            name: format_bytes(amount) if name in MEMORY_CAPACITIES else str(amount) for name, amount in self.capacity
        }
        fields = {
            "deviceClassName": self.device_class,
            "count": self.count if self.count != 1 else None,
            "allocationMode": None if self.count else "All",
            "selectors": [{"cel": {"expression": each}} for each in self.selectors],
            "capacity": {"requests": amounts} if amounts else None,
            "tolerations": [*map(dict, self.tolerations)],
            "adminAccess": self.admin_access,
        }
        return {name: value for name, value in fields.items() if value}


@dataclass(frozen=True)
class DeviceRequest:
    claim: str
    """As the pod names it."""
    name: str
    asks: tuple[Ask, ...]
    """In the order in which they are tried."""


def expressions(fields: Object) -> tuple[str, ...]:
    return tuple(each["cel"]["expression"] for each in fields.get("selectors", ()) if "cel" in each)


def requests_of(claim: str, spec: Object) -> list[DeviceRequest]:
    requests = []
    for request in spec.get("devices", {}).get("requests") or ():
        name = request["name"]
        asks = [Ask.of(f"{name}/{each['name']}", each) for each in request.get("firstAvailable", ())]
        requests.append(DeviceRequest(claim, name, tuple(asks) or (Ask.of(name, request["exactly"]),)))
    return requests


def gpu_requests(spec: Object, classes: Set[str]) -> list[DeviceRequest]:
    return [each for each in requests_of("", spec) if any(ask.device_class in classes for ask in each.asks)]


def gpu_classes(classes: Iterable[Object], driver: str) -> set[str]:
    """The names of those that select this driver's devices, and the usual ones even if they are missing."""
    selecting = (each for each in classes if any(driver in expression for expression in expressions(each["spec"])))
    return {GPU_CLASS, MIG_CLASS, SHARE_CLASS, *(each["metadata"]["name"] for each in selecting)}


@dataclass(frozen=True)
class PodClaim:
    entry: str
    """The pod's name for it."""
    claim: Object | None
    spec: Object | None
    """The claim's, or its template's. None if there is neither."""
    missing: str = ""
    """Which that is, by kind and name."""


def claims_of(
    pod: Object, claims: Mapping[tuple[str, str], Object], templates: Mapping[tuple[str, str], Object]
) -> list[PodClaim]:
    """The two mappings are by namespace and name."""
    namespace = pod["metadata"]["namespace"]
    status = pod.get("status", {})
    found = []
    made = {each["name"]: each.get("resourceClaimName") for each in status.get("resourceClaimStatuses", ())}
    for entry in pod["spec"].get("resourceClaims", ()):
        name = entry.get("resourceClaimName") or made.get(entry["name"])
        source = entry.get("resourceClaimTemplateName")
        claim = claims.get((namespace, name or ""))
        template = templates.get((namespace, source or ""))
        spec = claim["spec"] if claim else template["spec"]["spec"] if template else None
        missing = f"ResourceClaimTemplate {source}" if source else f"ResourceClaim {name}"
        found.append(PodClaim(entry["name"], claim, spec, "" if spec else missing))
    if gpus := _extended_count(pod):
        name = status.get("extendedResourceClaimStatus", {}).get("resourceClaimName", "")
        spec = {
            "devices": {
                "requests": [{"name": EXTENDED_RESOURCE, "exactly": {"deviceClassName": GPU_CLASS, "count": gpus}}]
            }
        }
        found.append(PodClaim(EXTENDED_RESOURCE, claims.get((namespace, name)), spec))
    return found


def extended_resource_class(classes: Iterable[Object]) -> Object | None:
    """The one that stands for nvidia.com/gpu. Of several, the scheduler takes the newest, then the first by name."""
    found = [each for each in classes if each["spec"].get("extendedResourceName") == EXTENDED_RESOURCE]
    found.sort(key=lambda each: each["metadata"]["name"])
    return max(found, key=lambda each: each["metadata"].get("creationTimestamp", ""), default=None)


def on_class(requests: Iterable[DeviceRequest], name: str) -> list[DeviceRequest]:
    """With a pod's request for nvidia.com/gpu on that class."""
    return [
        replace(each, asks=(replace(each.asks[0], device_class=name),)) if each.claim == EXTENDED_RESOURCE else each
        for each in requests
    ]


def _extended_count(pod: Object) -> int:
    def counts(key: str) -> list[int]:
        limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"].get(key, ()))
        return [amount_of(each.get(EXTENDED_RESOURCE, 0)) for each in limits]

    return max([sum(counts("containers")), *counts("initContainers")])


def by_name(objects: Iterable[Object]) -> dict[tuple[str, str], Object]:
    return {(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in objects}
