"""DeviceTaintRules. The scheduler adds their taints to its own copy of the slices, so no stored slice shows them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.resource_slice import PLACEHOLDER

RULE = "rule"
"""The field that `with_taints` adds to a taint, with the name of its rule."""

_BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")


class TaintRule(NamedTuple):
    """A part of its selector that is None selects everything."""

    name: str
    key: str
    value: str
    effect: str
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    expressions: tuple[str, ...] = ()
    """Its CEL selectors and those of its DeviceClass, which only 1.34 allows."""
    missing_class: str | None = None

    @property
    def taint(self) -> Object:
        return {"key": self.key, "value": self.value, "effect": self.effect, RULE: self.name}

    def covers_pool(self, driver: str, pool: str) -> bool:
        return self.driver in (None, driver) and self.pool in (None, pool) and not self.missing_class

    def covers_device(self, driver: str, device: Object) -> bool:
        """Of a pool that it covers. An expression that cannot be evaluated here counts as met."""
        if self.device not in (None, device["name"]):
            return False
        return all(matches(driver, device) for matches in map(_compiled, self.expressions) if matches)

    @property
    def is_readable(self) -> bool:
        return all(map(_compiled, self.expressions))


@lru_cache(maxsize=256)
def _compiled(expression: str) -> Callable[[str, Object], bool] | None:
    # Only here, so that the controller loads CEL only if a rule has some.
    from dra_driver.planning.scheduling.selectors import Selector, UnreadableSelectorError

    try:
        return Selector(expression).matches
    except UnreadableSelectorError:
        return None


def taint_rules(objects: Iterable[Object], classes: Iterable[Object], driver: str) -> tuple[TaintRule, ...]:
    """By name, without those that name another driver. Every API version has the same fields."""
    class_specs = {each["metadata"]["name"]: each["spec"] for each in classes}
    rules = {each["metadata"]["name"]: _rule(each, class_specs) for each in objects}
    return tuple(rule for _, rule in sorted(rules.items()) if rule.driver in (None, driver))


def _rule(rule: Object, class_specs: Mapping[str, Object]) -> TaintRule:
    # The API's documentation says that a rule with no selector matches nothing. To the scheduler it matches all.
    selector = rule["spec"].get("deviceSelector") or {}
    taint = rule["spec"]["taint"]
    class_name = selector.get("deviceClassName")
    selectors = (*class_specs.get(class_name or "", {}).get("selectors", ()), *selector.get("selectors", ()))
    return TaintRule(
        name=rule["metadata"]["name"],
        key=taint["key"],
        value=taint.get("value", ""),
        effect=taint["effect"],
        driver=selector.get("driver"),
        pool=selector.get("pool"),
        device=selector.get("device"),
        expressions=tuple(each["cel"]["expression"] for each in selectors if "cel" in each),
        missing_class=None if class_name in class_specs else class_name,
    )


def with_taints(slices: Iterable[Object], rules: Sequence[TaintRule]) -> list[Object]:
    """The slices as the scheduler sees them."""
    return [_tainted_slice(each, rules) for each in slices]


def _tainted_slice(whole: Object, rules: Sequence[TaintRule]) -> Object:
    spec = whole["spec"]
    covering = [rule for rule in rules if rule.covers_pool(spec["driver"], spec["pool"]["name"])]
    if not covering:
        return whole

    def tainted(device: Object) -> Object:
        added = [rule.taint for rule in covering if rule.covers_device(spec["driver"], device)]
        return device | {"taints": [*device.get("taints", ()), *added]} if added else device

    return whole | {"spec": spec | {"devices": [*map(tainted, spec.get("devices") or ())]}}


def blocking_taints(device: Object) -> list[Object]:
    """The scheduler ignores None, and any effect that it does not know. 1.34 stores neither."""
    return [taint for taint in device.get("taints", ()) if taint["effect"] in _BLOCKING_EFFECTS]


def offered_devices(slices: Iterable[Object]) -> Iterator[tuple[Object, Object]]:
    """Each with the spec of its slice."""
    for spec in (each["spec"] for each in slices):
        yield from ((spec, it) for it in spec.get("devices") or () if not it["name"].startswith(PLACEHOLDER))


class TaintedGpu(NamedTuple):
    rules: tuple[str, ...]
    untainted: tuple[str, ...]
    """Its devices that none of them taints."""


def tainted_gpus(slices: Iterable[Object]) -> dict[tuple[str, str], TaintedGpu]:
    """Of the result of `with_taints`: by node and name, the GPUs with a device that a rule keeps claims off."""
    rules = defaultdict[tuple[str, str], set[str]](set)
    untainted = defaultdict(list)
    for spec, device in offered_devices(slices):
        gpu = spec.get("nodeName", ""), gpu_name_of(device["name"])
        if names := {taint[RULE] for taint in blocking_taints(device) if RULE in taint}:
            rules[gpu] |= names
        else:
            untainted[gpu].append(device["name"])
    return {gpu: TaintedGpu(tuple(sorted(names)), tuple(untainted[gpu])) for gpu, names in rules.items()}
