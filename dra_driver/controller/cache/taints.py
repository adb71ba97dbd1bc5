"""Which GPUs the cluster's DeviceTaintRules taint."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable

from dra_driver.kube.api import SLICES, Api
from dra_driver.kube.informer import Informer
from dra_driver.kube.taint_rules import TAINT_RULE_PATHS
from dra_driver.model.common.objects import Object
from dra_driver.model.common.owners import nodes_with_slices
from dra_driver.planning.scheduling.taints import TaintRule, taint_rules, tainted_gpus, with_taints
from dra_driver.planning.slices.resource_slices import pool_name
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.memo import Memo

_PATIENCE_SECONDS = 5
_GATHER_SECONDS = 0.1
_PAGE = 100


def _trimmed(rule: Object) -> Object:
    return {"metadata": {"name": rule["metadata"]["name"]}, "spec": rule["spec"]}


class Taints:
    """The controller watches only the metadata of slices, so this reads those of the nodes that a rule may cover."""

    def __init__(
        self, api: Api, driver: str, slices: Informer, classes: Informer, on_change: Callable[[], object]
    ) -> None:
        self._api = api
        self._driver = driver
        self._slices = slices
        self._classes = classes
        self._on_change = on_change
        self._wake = threading.Event()
        # An upgrade of the cluster changes which version is served. The mirror of one that is not stays empty.
        self._rules = [Informer(api, path, self._wake.set, trim=_trimmed) for path in TAINT_RULE_PATHS]
        self._memo = Memo()
        self._deadline = float("inf")
        self._has_read = False
        self.gpus: frozenset[tuple[str, str]] = frozenset()
        """By node and name."""

    def start(self) -> None:
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        for mirror in self._rules:
            mirror.start()
        supervise("taints", self._run, threading.Event(), self._api.clock)

    def wake(self) -> None:
        """For a change to a slice or a class."""
        self._wake.set()

    @property
    def is_settled(self) -> bool:
        """Rules that cannot be read hold up nothing else for long."""
        return self._has_read or time.monotonic() > self._deadline

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(_GATHER_SECONDS):
            self._wake.clear()
            is_synced = all(mirror.synced.is_set() for mirror in (self._slices, self._classes, *self._rules))
            before = self.gpus, self._has_read
            self.gpus = self._find()
            self._has_read = is_synced
            if (self.gpus, self._has_read) != before:
                self._on_change()
            self._wake.wait()

    def _find(self) -> frozenset[tuple[str, str]]:
        objects = [each for mirror in self._rules for each in mirror.objects]
        if not (rules := taint_rules(objects, self._classes.objects, self._driver)):
            self._memo = Memo()
            return frozenset()
        versions = defaultdict(set)
        for each in self._slices.objects:
            for node in nodes_with_slices([each]):
                versions[node].add(each["metadata"]["resourceVersion"])
        found: set[tuple[str, str]] = set()
        for node, of_node in versions.items():
            pool = pool_name(node, self._driver)
            if covering := tuple(rule for rule in rules if rule.covers_pool(self._driver, pool)):
                found |= self._memo.of(node, self._read, node, covering, of_node)
        return frozenset(found)

    def _read(self, node: str, rules: tuple[TaintRule, ...], _versions: set[str]) -> set[tuple[str, str]]:
        """With the versions of the node's slices among its arguments, the result may be kept."""
        query = {"fieldSelector": f"spec.driver={self._driver},spec.nodeName={node}"}
        slices = (each for page in self._api.pages(SLICES, query, _PAGE) for each in page["items"] or ())
        return set(tainted_gpus(with_taints(slices, rules)))
