"""The devices on offer, and what is left of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, parse_quantity
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import results_of
from dra_driver.model.kube.resource_slice import PLACEHOLDER
from dra_driver.planning.scheduling.selectors import Selector, plain_value
from dra_driver.planning.scheduling.taints import blocking_taints
from dra_driver.views.requests import Ask, expressions

_amount = lru_cache(maxsize=4096)(parse_quantity)
_selector = lru_cache(maxsize=256)(Selector)

CounterKey = tuple[str, str, str]
"""Pool, set and name."""


@dataclass(eq=False)
class Device:
    node: str
    pool: str
    raw: Object

    @property
    def key(self) -> tuple[str, str]:
        return self.pool, self.raw["name"]

    @property
    def gpu(self) -> tuple[str, str]:
        return self.node, gpu_name_of(self.raw["name"])

    @property
    def is_shared(self) -> bool:
        return bool(self.raw.get("allowMultipleAllocations"))

    @cached_property
    def capacity(self) -> dict[str, int]:
        return {name: _amount(each["value"]) for name, each in self.raw.get("capacity", {}).items()}

    @cached_property
    def counters(self) -> dict[CounterKey, int]:
        return {
            (self.pool, use["counterSet"], name): _amount(each["value"])
            for use in self.raw.get("consumesCounters", ())
            for name, each in use["counters"].items()
        }

    def attribute(self, name: str) -> object:
        found = self.raw.get("attributes", {}).get(name)
        return found and plain_value(found)

    def counting(self, name: str) -> str:
        """The capacity that runs out first for a request that names this one."""
        return USABLE_MEMORY if name == "memory" and USABLE_MEMORY in self.capacity else name

    def most(self, name: str) -> int:
        """Of that capacity, for one request."""
        name = self.counting(name)
        policy = self.raw.get("capacity", {}).get(name, {}).get("requestPolicy", {})
        return _amount(policy.get("validRange", {}).get("max", self.capacity.get(name, 0)))

    def taints_against(self, ask: Ask) -> list[Object]:
        return [taint for taint in blocking_taints(self.raw) if not ask.tolerates(taint)]

    def is_tainted_for(self, ask: Ask) -> bool:
        return "taints" in self.raw and bool(self.taints_against(ask))

    def demand(self, ask: Ask) -> dict[str, int] | None:
        """What `ask` would use up of a shared device, and nothing of another. None if it could never have it."""
        asked = dict(ask.capacity)
        if "memory" in asked:
            # The webhook has yet to add it to a template's claims, and prepare holds a claim to it in any case.
            asked[self.counting("memory")] = asked["memory"]
        if any(amount > self.capacity.get(name, -1) for name, amount in asked.items()):
            return None
        demand = {}
        for name, total in self.capacity.items() if self.is_shared else ():
            policy = self.raw["capacity"][name].get("requestPolicy", {})
            limits = {key: _amount(value) for key, value in policy.get("validRange", {}).items()}
            amount = asked.get(name)
            least = limits.get("min", 0)
            step = limits.get("step", 1)
            if amount is None:
                demand[name] = _amount(policy["default"]) if "default" in policy else total
            else:
                demand[name] = least + max(0, -(-(amount - least) // step)) * step
            if demand[name] > limits.get("max", total):
                return None
        return demand

    def memory_mib_for(self, ask: Ask) -> int:
        return min((self.demand(ask) or self.capacity).get("memory", 0), self.most("memory")) // MIB

    def held(self, consumed: Mapping[str, str]) -> dict[str, int]:
        """A share has its memory even if the scheduler did not count that as usable memory."""
        amounts = {name: _amount(value) for name, value in consumed.items()}
        if USABLE_MEMORY in self.capacity:
            memory = min(amounts.get("memory", 0), self.most("memory"))
            amounts[USABLE_MEMORY] = max(amounts.get(USABLE_MEMORY, 0), memory)
        return amounts


@dataclass(frozen=True)
class Books:
    """What claims hold."""

    taken: Set[tuple[str, str]] = frozenset()
    consumed: Mapping[tuple[str, str], Counter[str]] = field(default_factory=dict)
    counters: Counter[CounterKey] = field(default_factory=Counter)

    def left_of(self, device: Device, name: str) -> int:
        return max(0, device.capacity.get(name, 0) - self.consumed.get(device.key, Counter())[name])


class Stock:
    def __init__(
        self,
        driver: str,
        slices: Iterable[Object],
        classes: Iterable[Object],
        claims: Iterable[Object],
        nodes: Set[str],
    ) -> None:
        """Of `nodes` alone. `slices` must have the taints of the cluster's rules."""
        self.driver = driver
        self.classes = {each["metadata"]["name"]: expressions(each["spec"]) for each in classes}
        self.devices: list[Device] = []
        self.counters: dict[CounterKey, int] = {}
        specs = [each["spec"] for each in slices if each["spec"].get("nodeName") in nodes]
        newest: dict[str, int] = defaultdict(int)
        for pool in (spec["pool"] for spec in specs):
            newest[pool["name"]] = max(newest[pool["name"]], pool["generation"])
        for spec in (each for each in specs if each["pool"]["generation"] == newest[each["pool"]["name"]]):
            pool = spec["pool"]["name"]
            offered = spec.get("devices") or ()
            self.devices += [
                Device(spec["nodeName"], pool, it) for it in offered if not it["name"].startswith(PLACEHOLDER)
            ]
            for counters in spec.get("sharedCounters", ()):
                self.counters |= {
                    (pool, counters["name"], k): _amount(v["value"]) for k, v in counters["counters"].items()
                }
        self._by_key = {device.key: device for device in self.devices}
        self.books = self.books_of(claims)
        self._selected: dict[tuple[str, ...], list[Device]] = {(): self.devices}

    def selector(self, expression: str) -> Selector:
        return _selector(expression)

    def selected(self, selectors: Sequence[str]) -> list[Device]:
        if (key := tuple(selectors)) not in self._selected:
            last = self.selector(key[-1])
            self._selected[key] = [each for each in self.selected(key[:-1]) if last.matches(self.driver, each.raw)]
        return self._selected[key]

    def matching(self, ask: Ask) -> list[Device]:
        """By class and selectors."""
        return (
            self.selected((*self.classes[ask.device_class], *ask.selectors)) if ask.device_class in self.classes else []
        )

    def books_of(self, claims: Iterable[Object]) -> Books:
        taken = set()
        consumed = defaultdict[tuple[str, str], Counter[str]](Counter)
        for result in (result for claim in claims for result in results_of(claim)):
            if result["driver"] == self.driver and not result.get("adminAccess"):
                key = result["pool"], result["device"]
                if "shareID" not in result:
                    taken.add(key)
                elif key in self._by_key:
                    consumed[key].update(self._by_key[key].held(result.get("consumedCapacity", {})))
        counters = Counter[CounterKey]()
        for device in (each for each in self.devices if each.key in taken or each.key in consumed):
            counters.update(device.counters)
        return Books(taken, dict(consumed), counters)
