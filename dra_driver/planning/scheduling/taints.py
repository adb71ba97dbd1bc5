"""DeviceTaintRules. The scheduler adds their taints to its own copy of the slices, so no stored slice shows them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from dra_driver.model.common.objects import Object
from dra_driver.model.kube.request import expressions
from dra_driver.model.kube.resource_slice import Device, Identifiers, ResourceSlice, tainted_device
from dra_driver.model.kube.taint import Taint
from dra_driver.planning.scheduling.selectors import Selector, UnreadableSelectorError, compiled


class TaintRule(NamedTuple):
    """A part of its selector that is None selects everything."""

    name: str
    taint: Taint
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    expressions: tuple[str, ...] = ()
    """Its CEL selectors and those of its DeviceClass, which only 1.34 allows."""
    missing_class: str | None = None

    def covers_pool(self, driver: str, pool: str) -> bool:
        return self.driver in (None, driver) and self.pool in (None, pool) and not self.missing_class

    def covers_device(self, driver: str, device: Device, identifiers: Identifiers) -> bool:
        """Of a pool that it covers. An expression that cannot be evaluated here counts as met."""
        if self.device not in (None, device.name):
            return False
        return all(each.matches(driver, device, identifiers) for each in map(_readable, self.expressions) if each)

    @property
    def is_readable(self) -> bool:
        return all(map(_readable, self.expressions))


@lru_cache(maxsize=256)
def _readable(expression: str) -> Selector | None:
    with suppress(UnreadableSelectorError):
        return compiled(expression)
    return None


def taint_rules(objects: Iterable[Object], classes: Iterable[Object], driver: str) -> tuple[TaintRule, ...]:
    """By name, without those that name another driver. Every API version has the same fields."""
    class_specs = {each["metadata"]["name"]: each["spec"] for each in classes}
    rules = {each["metadata"]["name"]: _rule(each, class_specs) for each in objects}
    return tuple(rule for _, rule in sorted(rules.items()) if rule.driver in (None, driver))


def _rule(rule: Object, class_specs: Mapping[str, Object]) -> TaintRule:
    # The API's documentation says that a rule with no selector matches nothing. To the scheduler it matches all.
    selector = rule["spec"].get("deviceSelector") or {}
    class_name = selector.get("deviceClassName")
    return TaintRule(
        name=rule["metadata"]["name"],
        taint=Taint.of(rule["spec"]["taint"], rule["metadata"]["name"]),
        driver=selector.get("driver"),
        pool=selector.get("pool"),
        device=selector.get("device"),
        expressions=(*expressions(class_specs.get(class_name or "", {})), *expressions(selector)),
        missing_class=None if class_name in class_specs else class_name,
    )


def with_taints(slices: Iterable[ResourceSlice], rules: Sequence[TaintRule]) -> list[ResourceSlice]:
    """The slices as the scheduler sees them."""

    @cache  # a pool can have dozens of slices, and a drain makes a rule for each node
    def covering(driver: str, pool: str) -> list[TaintRule]:
        return [rule for rule in rules if rule.covers_pool(driver, pool)]

    return [_tainted_slice(each, covering(each.driver, each.pool)) for each in slices]


def _tainted_slice(whole: ResourceSlice, covering: Sequence[TaintRule]) -> ResourceSlice:
    def tainted(device: Device, identifiers: Identifiers) -> Device:
        added = tuple(rule.taint for rule in covering if rule.covers_device(whole.driver, device, identifiers))
        return tainted_device(device, added) if added else device

    return whole._replace(devices=tuple(map(tainted, whole.devices, whole.identifiers))) if covering else whole


class TaintedGpu(NamedTuple):
    rules: tuple[str, ...]
    untainted: tuple[str, ...]
    """Its devices that none of them taints."""


def tainted_gpus(slices: Iterable[ResourceSlice]) -> dict[tuple[str, str], TaintedGpu]:
    """Of the result of `with_taints`: by node and name, the GPUs with a device that a rule keeps claims off."""
    rules = defaultdict[tuple[str, str], set[str]](set)
    untainted = defaultdict(list)
    for each in slices:
        for device in each.devices:
            if names := {taint.rule for taint in device.taints if taint.rule and taint.is_blocking}:
                rules[each.node, device.gpu] |= names
            else:
                untainted[each.node, device.gpu].append(device.name)
    return {gpu: TaintedGpu(tuple(sorted(names)), tuple(untainted[gpu])) for gpu, names in rules.items()}
