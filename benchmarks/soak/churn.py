"""Making pods, and deleting each soon after it runs."""

import random
import time
from collections.abc import Sequence
from http import HTTPStatus

from benchmarks.soak import workloads
from benchmarks.soak.bookings import Journal
from dra_driver.kube.api import RESOURCE_API, Api, ignoring, namespaced
from dra_driver.model.common.objects import Object
from dra_driver.sandbox.faults import NodeFaults
from dra_driver.system.concurrency.waiting import wait_for

_AT_ONCE = 32
_LOOK_SECONDS = 5
_RUSH_SECONDS = 15  # less than the plugin takes to call a GPU hung
_FORCED, _LINGERING = 0.05, 0.03
_SHORT_LIFE_SECONDS, _LONG_LIFE_SECONDS = 0.3, 8  # the long lives are there to meet the faults
_STALL_SECONDS, _LONGEST_WAIT_SECONDS = 90, 300


class Churn:
    def __init__(self, api: Api, journals: Sequence[Journal], claims: int, seed: int) -> None:
        self._api = api
        self._journals = journals
        self._claims = claims
        self._chance = random.Random(f"pods {seed}")
        self._made = 0
        self._waiting: dict[str, float] = {}
        self._running: dict[str, float] = {}
        self._fates: dict[str, tuple[float, bool]] = {}
        self._last_start = time.monotonic()
        self._looked_at = time.monotonic()
        self.prepared = self.forced = self.evicted_early = 0
        for template in workloads.TEMPLATES:
            api.request("POST", namespaced(RESOURCE_API, "default", "resourceclaimtemplates"), template)

    @property
    def done(self) -> bool:
        return self.prepared == self._claims and not self._running

    def rush(self, faults: NodeFaults) -> None:
        """Has the node's plugin hold as many calls as it ever will, which fills its thread pools from the start."""
        with faults.machine.hang():
            for _ in range(_AT_ONCE):
                self._make(workloads.SMALLEST, faults.node.name)
            wait_for(lambda: len(list(faults.node.checkpoint.glob("*.json"))) == _AT_ONCE, _RUSH_SECONDS, every=0.1)
            time.sleep(1)  # kubelet notes a claim just before its call

    def step(self) -> None:
        now = time.monotonic()
        if now > self._looked_at + _LOOK_SECONDS:
            self._forget_evicted(now)
        for name in (name for journal in self._journals for name in journal.read() if name in self._waiting):
            del self._waiting[name]
            self._running[name] = now + self._fates[name][0]
            self._last_start = now
            self.prepared += 1
        for name in [name for name, end in self._running.items() if end <= now]:
            self._delete(name)
        while self._made < self._claims + self.evicted_early and len(self._fates) < _AT_ONCE:
            self._make(self._chance.choices(workloads.TEMPLATES, workloads.WEIGHTS)[0])

    def stall(self) -> str | None:
        now = time.monotonic()
        for name, since in self._waiting.items():
            if now - max(since, self._last_start) > _STALL_SECONDS:
                return f"stall: no pod has started for {_STALL_SECONDS} s; {name} is among those that wait"
            if now - since > _LONGEST_WAIT_SECONDS:
                return f"stall: {name} has not started in {_LONGEST_WAIT_SECONDS} s"
        return None

    def _forget_evicted(self, now: float) -> None:
        """Another pod takes the place of one that remediation has evicted before it could start."""
        self._looked_at = now
        for name in [name for name, since in self._waiting.items() if now > since + _LOOK_SECONDS]:
            if not self._api.find(namespaced("/api/v1", "default", "pods", name)):
                del self._waiting[name], self._fates[name]
                self.evicted_early += 1

    def _make(self, template: Object, node: str | None = None) -> None:
        """A pod's fate is drawn now, so that a seed gives the same pods in whatever order they start."""
        name, chance = f"p{self._made}", self._chance
        life = chance.uniform(0, _LONG_LIFE_SECONDS if chance.random() < _LINGERING else _SHORT_LIFE_SECONDS)
        self._fates[name] = life, chance.random() < _FORCED
        self._api.request("POST", namespaced("/api/v1", "default", "pods"), workloads.pod(name, template, node))
        self._waiting[name] = time.monotonic()
        self._made += 1

    def _delete(self, name: str) -> None:
        _, forced = self._fates.pop(name)
        options = {"gracePeriodSeconds": 0} if forced else None
        with ignoring(HTTPStatus.NOT_FOUND):  # it was evicted
            self._api.request("DELETE", namespaced("/api/v1", "default", "pods", name), options)
        del self._running[name]
        self.forced += forced
