"""The cluster's DeviceTaintRules, and the GPUs that they taint."""

from collections.abc import Callable, Sequence
from math import inf

from dra_driver.kube.api import Api
from dra_driver.kube.features import TAINT_RULE_PATHS
from dra_driver.kube.informer import Informer
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.scheduling.taints import TaintRule, taint_rules, tainted_gpus, with_taints
from dra_driver.system.caches import Memo

_PATIENCE_SECONDS = 5


def _trimmed(rule: Object) -> Object:
    return {"metadata": {"name": rule["metadata"]["name"]}, "spec": rule["spec"]}


def _tainted(slices: Sequence[ResourceSlice], rules: Sequence[TaintRule]) -> frozenset[tuple[str, str]]:
    pairs = zip(slices, with_taints(slices, rules), strict=True)
    return frozenset(tainted_gpus(tainted for stored, tainted in pairs if tainted is not stored))


class Taints:
    """It starts the informer of whole slices with the first rule."""

    def __init__(
        self, api: Api, driver: str, slices: Informer[ResourceSlice], classes: Informer, on_change: Callable[[], object]
    ) -> None:
        self._clock = api.clock
        self._driver = driver
        self._slices = slices
        self._classes = classes
        self._on_change = on_change
        # An upgrade of the cluster changes which version is served. The informer of one that is not stays empty.
        self._rules = [Informer(api, path, self._rules_changed, trim=_trimmed) for path in TAINT_RULE_PATHS]
        self._memo = Memo()
        self._deadline = inf

    def start(self) -> None:
        self._deadline = self._clock.monotonic() + _PATIENCE_SECONDS
        for informer in self._rules:
            informer.start()

    @property
    def rules(self) -> tuple[TaintRule, ...]:
        objects = [each for informer in self._rules for each in informer.objects]
        return taint_rules(objects, self._classes.objects, self._driver)

    @property
    def gpus(self) -> frozenset[tuple[str, str]]:
        """By node and name."""
        return self._memo.of("gpus", _tainted, self._slices.objects, self.rules)

    @property
    def is_settled(self) -> bool:
        """Rules that cannot be read hold up nothing else for long."""
        has_rules = all(informer.synced.is_set() for informer in self._rules)
        has_slices = self._slices.synced.is_set() or not self.rules
        return (has_rules or self._clock.monotonic() > self._deadline) and has_slices

    def _rules_changed(self) -> None:
        if self.rules:
            self._slices.start()
        self._on_change()
