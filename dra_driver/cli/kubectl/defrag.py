"""Reading a cluster for `kubectl gpu defrag`, and carrying out a plan."""

import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from pathlib import Path

import yaml

from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.cli.kubectl.snapshots import (
    WITHDRAWAL_SECONDS,
    await_withdrawal,
    read_claims,
    read_pods,
    read_rules,
    read_snapshot,
)
from dra_driver.kube.api import DEVICES, POOLS
from dra_driver.kube.evictions import Evictor
from dra_driver.model.api.device import HOLD_ANNOTATION, is_held
from dra_driver.model.api.maintenance.device_spec import Reservation
from dra_driver.model.api.pool import valid_pools
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import DriverError, printable
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.billing.budgets import holds_of
from dra_driver.planning.maintenance.windows import windows_at
from dra_driver.planning.scheduling.eviction.obstacles import EvictionRules, recreates
from dra_driver.planning.scheduling.eviction.reservations import SPARE_SECONDS
from dra_driver.planning.scheduling.eviction.search import Search
from dra_driver.planning.status.device_objects import device_object_name
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.system.logs import silence_logging
from dra_driver.views.defrag import Move, Plan, why_stale
from dra_driver.views.text import counted

_REASON = "GPUDefragEviction"
_POLL_SECONDS = 1
_SPARE_SECONDS = 120  # for reading the cluster again


def read_search(
    cluster: Cluster, most_moves: int, nodes: set[str] | None, namespace: str | None, *, in_windows: bool
) -> Search:
    devices = cluster.devices()
    driver = driver_of(devices)
    pools = cluster.items(POOLS)
    closed = _closed_pools(cluster, pools) if in_windows else set()
    confined = {(each.node_name, each.name) for each in devices if each.pool in closed}
    snapshot, pods, templates, budgets, jobs, *sets = together(
        partial(read_snapshot, cluster, driver),
        partial(read_pods, cluster),
        partial(read_claims, cluster, None, "resourceclaimtemplates"),
        partial(cluster.items, "/apis/policy/v1/poddisruptionbudgets"),
        partial(cluster.items, "/apis/batch/v1/jobs"),
        *(partial(cluster.items, f"/apis/apps/v1/{it}", metadata_only=True) for it in ("replicasets", "statefulsets")),
    )
    living = {each["metadata"]["uid"] for each in chain(jobs, *sets) if recreates(each)}
    # Last, so that they are as new as can be at an eviction. A user who may not list them gets no plan.
    snapshot = replace(snapshot, pods=pods, templates=templates, rules=read_rules(cluster, driver))
    return Search(snapshot, EvictionRules(living, budgets, namespace, holds_of(pools)), most_moves, nodes, confined)


def _closed_pools(cluster: Cluster, stored: list[Object]) -> set[str]:
    now = cluster.api.server_time()
    pools = valid_pools(stored)
    return {each.metadata.name for each in pools if not windows_at(each.spec.maintenance_windows, now).is_open}


def other_hold(cluster: Cluster) -> str | None:
    for device in cluster.each(DEVICES, metadata_only=True):
        if is_held(device, datetime.now(UTC)):
            until = device["metadata"]["annotations"][HOLD_ANNOTATION]
            return f"another defrag holds {device['metadata']['name']}, until {until} at the latest"
    return None


def read_plan(path: Path) -> Plan:
    try:
        return decode(Plan, yaml.safe_load(path.read_text()))
    except (DriverError, ValueError, yaml.YAMLError) as error:
        raise DriverError(f"{path} is not what `kubectl gpu defrag -o json` printed: {error}") from None


@dataclass
class Mover:
    """One move at a time, each checked against the cluster as it is then."""

    cluster: Cluster
    read: Callable[[], Search]
    plan: Plan
    pause: float
    timeout: float
    _done: int = 0

    def run(self) -> None:
        """Raises DriverError, which says how far it got."""
        before = {number: signal.signal(number, _interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            self._run()
        except DriverError as error:
            got = f"{counted(self._done, 'pod')} of {len(self.plan.moves)} had been" if self._done else "nothing was"
            raise DriverError(f"{error}; {got} evicted") from None
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _run(self) -> None:
        if hold := other_hold(self.cluster):
            raise DriverError(hold)
        before = self.read()
        self._check(before)
        silence_logging()
        pods = {each.uid: each for each in before.snapshot.pods}
        moved = [pods[move.uid] for move in self.plan.moves]
        Evictor(self.cluster.api).try_out(moved)
        # A GPU that is held is not in the slices, so those from before tell what it could give.
        own = [each for each in before.snapshot.slices if each.node == self.plan.node]
        gpus = [(self.plan.node, gpu) for gpu in self.plan.gpus]
        try:
            for move in self.plan.moves:
                self._hold(self.pause + self.timeout + WITHDRAWAL_SECONDS + _SPARE_SECONDS)
                time.sleep(self.pause if self._done else 0)
                await_withdrawal(self.cluster, before.snapshot.driver, gpus, WITHDRAWAL_SECONDS)
                search = self.read()
                others = [each for each in search.snapshot.slices if each.node != self.plan.node]
                self._check(replace(search, snapshot=replace(search.snapshot, slices=[*others, *own])))
                self._move(move, search.snapshot.pods)
            for pod in (each for each in pods.values() if self.plan.goal == f"pod/{each}"):
                self._reserve(pod, max(each.grace_seconds for each in moved))
        finally:
            self._hold(None)

    def _check(self, search: Search) -> None:
        if reason := why_stale(search, self.plan, self._done):
            raise DriverError(f"the plan is stale: {reason}")

    def _hold(self, seconds: float | None) -> None:
        until = seconds and timestamp(datetime.now(UTC) + timedelta(seconds=seconds))
        self._patch_gpus({"metadata": {"annotations": {HOLD_ANNOTATION: until}}})

    def _reserve(self, pod: Pod, grace_seconds: int) -> None:
        """Before the hold is lifted. The controller hands the GPUs to the pod, and ends the reservation."""
        now = self.cluster.api.server_time()
        until = now + timedelta(seconds=grace_seconds + SPARE_SECONDS)
        reservation = Reservation(pod=pod.uid, reason="kubectl gpu defrag has made room for it", since=now, until=until)
        self._patch_gpus({"spec": {"reservation": reservation.model_dump(mode="json", by_alias=True)}})
        _say(f"The room is reserved for {pod}.")
        time.sleep(_POLL_SECONDS)  # by then, each replica's webhook knows

    def _patch_gpus(self, change: Object) -> None:
        for gpu in self.plan.gpus:
            self.cluster.api.request("PATCH", f"{DEVICES}/{device_object_name(self.plan.node, gpu)}", change)

    def _move(self, move: Move, pods: Sequence[Pod]) -> None:
        """The last one need only have a node: its GPU is then safe from it, and others are waiting for that."""
        moved = next(pod for pod in pods if pod.uid == move.uid)
        owner = moved.controller
        known = {pod.uid for pod in pods}
        Evictor(self.cluster.api).evict([moved], _REASON, "kubectl gpu defrag moves it, to make room for another pod")
        self._done += 1
        _say(f"Evicted {move}.")
        is_last = self._done == len(self.plan.moves)

        def is_replaced() -> bool:
            for pod in map(Pod.of, self.cluster.within("/api/v1", "pods", move.namespace)):
                if pod.uid not in known and pod.controller == owner and (pod.node_name if is_last else pod.is_ready):
                    _say(f"{pod.name} takes its place, on {pod.node_name}.")
                    return True
            return False

        if not wait_for(is_replaced, self.timeout, every=_POLL_SECONDS):
            state = "has no node" if is_last else "is not ready"
            raise DriverError(
                f"the replacement of {move} {state} after {self.timeout:g} s, so its GPU is offered again"
            )


def _interrupt(*_: object) -> None:
    """So that the hold is lifted."""
    raise DriverError("interrupted")


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
