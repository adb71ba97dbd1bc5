"""A cluster at one moment, and what would fit on each of its nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from dra_driver.model.api.pool import LabelSelector
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.names import GPU_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import results_of
from dra_driver.planning.scheduling.scoring.facts import host_needs, host_room
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError
from dra_driver.planning.scheduling.taints import TaintRule, blocking_taints, with_taints
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.planning.translation.mutation import TRANSLATED_LABEL
from dra_driver.views.defrag.pins import has_unchecked_needs, shunned_by
from dra_driver.views.requests import (
    DeviceRequest,
    PodClaim,
    amount_of,
    by_name,
    claims_of,
    extended_resource_class,
    gpu_classes,
    on_class,
    requests_of,
)
from dra_driver.views.why.fitting import Fitter
from dra_driver.views.why.stock import Stock


class Demand(NamedTuple):
    requests: Sequence[DeviceRequest]
    constraints: Mapping[str, Sequence[Object]]
    cpu_milli: int = 0
    memory_mib: int = 0
    pods: int = 0

    @classmethod
    def of_all(cls, parts: Sequence["Demand"]) -> "Demand":
        return cls(
            [replace(it, claim=f"{n}/{it.claim}") for n, part in enumerate(parts) for it in part.requests],
            {f"{n}/{claim}": each for n, part in enumerate(parts) for claim, each in part.constraints.items()},
            sum(part.cpu_milli for part in parts),
            sum(part.memory_mib for part in parts),
            sum(part.pods for part in parts),
        )


@dataclass
class Place:
    """A node with GPUs. A pod that is leaving still holds its room, but nobody need be moved for that."""

    node: Object
    stock: Stock
    pods: Mapping[str, Object]
    """By UID."""
    claims: Sequence[Object]

    @property
    def name(self) -> str:
        return str(self.node["metadata"]["name"])

    @cached_property
    def leaving(self) -> frozenset[str]:
        return frozenset(uid for uid, pod in self.pods.items() if "deletionTimestamp" in pod["metadata"])

    @cached_property
    def tenants(self) -> dict[str, frozenset[str]]:
        """For each GPU with a device on offer, the UIDs of the pods that stay, or of claims that have none."""
        found: dict[str, set[str]] = {it.gpu[1]: set() for it in self.stock.devices if not blocking_taints(it.raw)}
        for claim in self.claims:
            for result in results_of(claim):
                if result["driver"] == self.stock.driver and not result.get("adminAccess"):
                    found.get(gpu_name_of(result["device"]), set()).update(_users(claim) - self.leaving)
        return {gpu: frozenset(uids) for gpu, uids in found.items()}

    @cached_property
    def tainted(self) -> frozenset[str]:
        """The GPUs with a taint on any device, for a fault or by a rule."""
        return frozenset(it.gpu[1] for it in self.stock.devices if blocking_taints(it.raw))

    @cached_property
    def untainted(self) -> frozenset[str]:
        """The only GPUs that a pod is moved to, whatever it tolerates: the others may be about to be drained."""
        return frozenset(self.tenants.keys() - self.tainted)

    @cached_property
    def booked(self) -> Counter[str]:
        """Bytes of GPU memory in shares, by pod."""
        found = Counter[str]()
        for claim in self.claims:
            amounts = (amount_of(each.get("consumedCapacity", {}).get("memory", 0)) for each in results_of(claim))
            found.update(dict.fromkeys(_users(claim), sum(amounts)))
        return found

    def takes(self, demand: Demand, gone: Set[str] = frozenset(), gpus: Set[str] | None = None) -> bool:
        """Without the pods in `gone`, and on `gpus` alone."""
        return self.has_host_room(demand, gone) and self.has_gpu_room(demand, gone, gpus)

    def has_host_room(self, demand: Demand, gone: Set[str] = frozenset()) -> bool:
        (cpu, memory) = host_room(self.node)
        staying = [it for uid, it in self._host_needs.items() if uid not in gone]
        most_pods = self.node.get("status", {}).get("allocatable", {}).get("pods")
        return (
            (not demand.cpu_milli or demand.cpu_milli + sum(each[0] for each in staying) <= cpu)
            and (not demand.memory_mib or demand.memory_mib + sum(each[1] for each in staying) <= memory)
            and (not (demand.pods and most_pods) or demand.pods + len(staying) <= amount_of(most_pods))
        )

    def has_gpu_room(self, demand: Demand, gone: Set[str] = frozenset(), gpus: Set[str] | None = None) -> bool:
        books = self.stock.books_of(each for each in self.claims if _users(each) - gone) if gone else self.stock.books
        closed = {each.key for each in self.stock.devices if gpus is not None and each.gpu[1] not in gpus}
        fitter = Fitter(self.stock, replace(books, taken=books.taken | closed), demand.constraints)
        try:
            return bool(fitter.node_for(demand.requests))
        except UnreadableSelectorError:
            return False

    @cached_property
    def _host_needs(self) -> dict[str, tuple[int, int]]:
        return {uid: host_needs(pod) for uid, pod in self.pods.items()}


def _users(claim: Object) -> set[str]:
    return {each["uid"] for each in claim["status"].get("reservedFor", ())} or {claim["metadata"]["uid"]}


@dataclass
class Scene:
    driver: str
    nodes: Sequence[Object]
    pods: Sequence[Object]
    """Those that have not finished."""
    claims: Sequence[Object]
    slices: Sequence[Object]
    classes: Sequence[Object]
    budgets: Sequence[Object]
    recreators: Set[str]
    templates: Sequence[Object]
    rules: Sequence[TaintRule]

    @cached_property
    def places(self) -> dict[str, Place]:
        slices = _grouped((each["spec"].get("nodeName"), each) for each in with_taints(self.slices, self.rules))
        pods = _grouped((each["spec"].get("nodeName"), each) for each in self.pods)
        node_of = {pool: node for node in slices for pool in pool_names(node or "", self.driver)}
        claims = _grouped(
            (node, claim)
            for claim in self.claims
            for node in {node_of.get(it["pool"]) for it in results_of(claim) if it["driver"] == self.driver}
        )
        return {
            name: Place(
                node,
                Stock(self.driver, slices[name], self.classes, claims[name], {name}),
                {pod["metadata"]["uid"]: pod for pod in pods[name]},
                claims[name],
            )
            for node in sorted(self.nodes, key=lambda node: node["metadata"]["name"])
            if (name := node["metadata"]["name"]) in slices
        }

    def demand_of(self, pod: Object) -> Demand | None:
        """None if a claim of its is missing, or is another driver's."""
        return self._demand(pod, claims_of(pod, self._claims_by_name, {}))

    def demand_of_replacement(self, pod: Object) -> Demand | None:
        """By the templates as they are now. Those of a translated pod are made anew for it."""
        if TRANSLATED_LABEL in pod["metadata"].get("labels", {}):
            return self.demand_of(pod)
        return self._demand(pod, claims_of(pod, {}, self._templates_by_name))

    def is_tied(self, pod: Object) -> bool:
        """By its own needs, or by a pod that may not run beside it."""
        labels = pod["metadata"].get("labels", {})
        return has_unchecked_needs(pod) or any(selector.matches(labels) for selector in self._shunned)

    @cached_property
    def _shunned(self) -> list[LabelSelector]:
        selectors = {repr(each): each for pod in self.pods if pod["spec"].get("nodeName") for each in shunned_by(pod)}
        return [decode(LabelSelector, each) for each in selectors.values()]

    @cached_property
    def _templates_by_name(self) -> dict[tuple[str, str], Object]:
        return by_name(self.templates)

    def _demand(self, pod: Object, claims: Sequence[PodClaim]) -> Demand | None:
        requests = [request for each in claims for request in requests_of(each.entry, each.spec or {})]
        requests = on_class(requests, self._extended_class)
        is_ours = all(ask.device_class in self._own_classes for request in requests for ask in request.asks)
        if not (requests and is_ours and all(each.spec for each in claims)):
            return None
        constraints = {each.entry: (each.spec or {})["devices"].get("constraints", ()) for each in claims}
        return Demand(requests, constraints, *host_needs(pod), pods=1)

    def is_allocated(self, pod: Object) -> bool:
        return any(each.claim and results_of(each.claim) for each in claims_of(pod, self._claims_by_name, {}))

    @cached_property
    def _claims_by_name(self) -> dict[tuple[str, str], Object]:
        return by_name(self.claims)

    @cached_property
    def _extended_class(self) -> str:
        found = extended_resource_class(self.classes)
        return str(found["metadata"]["name"]) if found else GPU_CLASS

    @cached_property
    def _own_classes(self) -> set[str]:
        return gpu_classes(self.classes, self.driver)


def _grouped(pairs: Iterable[tuple[str | None, Object]]) -> defaultdict[str | None, list[Object]]:
    groups = defaultdict(list)
    for key, each in pairs:
        groups[key].append(each)
    return groups
