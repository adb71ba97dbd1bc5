"""`kubectl gpu drain`, once the GPUs are cordoned."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from math import inf

from dra_driver.cli.kubectl.cluster import Cluster, driver_of
from dra_driver.cli.kubectl.maintenance.cordons import NamedGpu, say
from dra_driver.cli.kubectl.options import DryRunMode
from dra_driver.cli.kubectl.snapshots import (
    WITHDRAWAL_SECONDS,
    await_withdrawal,
    nodes_to_list,
    read_claims,
    serving_nodes,
)
from dra_driver.kube.api import PODS, UNFINISHED, ignoring, namespaced
from dra_driver.kube.evictions import EvictionError, Evictor
from dra_driver.model.api.device import DETACHED, STANDING_BY
from dra_driver.model.common.errors import DriverError, printable, some
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.drain import DrainRules
from dra_driver.planning.maintenance.tenants import GpuHolders, why_left
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.system.logs import silence_logging

_REASON = "GPUDrainEviction"
_POLL_SECONDS = 1
_RETRY_SECONDS = 5
_DETACH_SECONDS = 60


@dataclass
class Drainer:
    cluster: Cluster
    gpus: Sequence[NamedGpu]
    rules: DrainRules
    cause: str
    dry_run: DryRunMode = "none"
    timeout: float = inf
    grace_seconds: int | None = None
    pod_labels: str | None = None
    disable_eviction: bool = False
    skip_wait_seconds: float = inf
    """A pod whose grace period ended that long ago is not waited for."""

    def __post_init__(self) -> None:
        self._driver = driver_of(each.status for each in self.gpus)
        self._parts = nodes_to_list({each.status.node_name for each in self.gpus})
        self._evictor = Evictor(self.cluster.api)
        self._deadline = time.monotonic() + self.timeout
        self._evicted: dict[str, Pod] = {}
        self._retry_at: dict[str, float] = {}
        self._began: datetime | None = None
        self._keeps_pods = bool(self.pod_labels)

    def run(self) -> None:
        """Raises DriverError. The GPUs stay cordoned whatever happens, as a node does."""
        silence_logging()
        pods = self._pods()
        if self.dry_run != "none":
            self._rehearse(pods)
            return
        gpus = [(each.status.node_name, each.status.name) for each in self.gpus]
        await_withdrawal(self.cluster, self._driver, gpus, self._time_for(WITHDRAWAL_SECONDS))
        # The scheduler may have had one more pod under way.
        time.sleep(_POLL_SECONDS)
        while pods := self._round():
            if time.monotonic() >= self._deadline:
                raise DriverError(f"the drain has timed out, and these pods are left: {some(map(str, pods), 8)}")
            time.sleep(_POLL_SECONDS)
        self._await_detachment()
        for gpu in self.gpus:
            say(gpu, "drained")

    def _pods(self) -> list[Pod]:
        """Those to evict or to wait for. Raises DriverError if the options do not allow that for all."""
        fields = (UNFINISHED + (f",spec.nodeName={node}" if node else "") for node in self._parts)
        listed = (
            it for each in fields for it in self.cluster.each(PODS, fieldSelector=each, labelSelector=self.pod_labels)
        )
        candidates = [pod for pod in map(Pod.of, listed) if pod.claims]
        claims = [
            it for name in sorted({each.namespace for each in candidates}) for it in read_claims(self.cluster, name)
        ]
        holders = GpuHolders(Snapshot(self._driver, claims=claims, pods=candidates))
        pods = {}
        for gpu in (each.status for each in self.gpus):
            for pod in holders.pods_on(gpu.node_name, gpu.name):
                claim = holders.joined_claim(pod, gpu.node_name, gpu.name, self._began)
                if claim and not pod.is_terminating and pod.uid not in self._retry_at:
                    raise DriverError(why_left(pod, claim))
                if self.rules.ignores(pod):
                    self.cluster.warn(f"leaving {pod}, which is a DaemonSet's")
                elif not self._is_overdue(pod):
                    pods[pod.uid] = pod
                self._keeps_pods |= pod.uid not in pods
        if refusals := self.rules.refusals([*pods.values()]):
            raise DriverError("; ".join(refusals))
        self._retry_at = {uid: self._retry_at.get(uid, -inf) for uid in pods}
        self._began = self._began or self.cluster.api.server_time()
        return [*pods.values()]

    def _is_overdue(self, pod: Pod) -> bool:
        return (
            pod.is_terminating
            and time.time() > datetime.fromisoformat(pod.deleted).timestamp() + self.skip_wait_seconds
        )

    def _rehearse(self, pods: Sequence[Pod]) -> None:
        for pod in (each for each in pods if not each.is_terminating):
            if self.dry_run == "server" and not self.disable_eviction:
                self._evictor.try_out([pod])
            say("evicting pod", str(pod), self.dry_run)
        for gpu in self.gpus:
            say(gpu, "drained", self.dry_run)

    def _round(self) -> list[Pod]:
        """Gives the pods that are left."""
        pods = self._pods()
        for uid in sorted(self._evicted.keys() - {each.uid for each in pods}):
            say(f"pod/{self._evicted.pop(uid).name}", "deleted" if self.disable_eviction else "evicted")
        for pod in (each for each in pods if not each.is_terminating and time.monotonic() >= self._retry_at[each.uid]):
            try:
                if self._remove(pod):
                    self._evicted[pod.uid] = pod
                    say("evicting pod", str(pod))
            except EvictionError as error:
                # A conflict is a later pod of that name. Two budgets on one pod never let it go.
                is_passing = error.refusal.status in (None, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.CONFLICT)
                if not (is_passing or "because it is being terminated" in str(error)):
                    raise
                self._retry_at[pod.uid] = time.monotonic() + _RETRY_SECONDS
                print(printable(f"{error} (will retry after {_RETRY_SECONDS}s)"), file=sys.stderr, flush=True)
        return pods

    def _remove(self, pod: Pod) -> bool:
        if not self.disable_eviction:
            return self._evictor.evict([pod], _REASON, self.cause, grace_seconds=self.grace_seconds)
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": self.grace_seconds}
        with ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            self.cluster.api.request("DELETE", namespaced("/api/v1", pod.namespace, "pods", pod.name), options)
        return True

    def _await_detachment(self) -> None:
        """Only then does nvidia-smi --gpu-reset work."""
        claims = read_claims(self.cluster) if self._keeps_pods else []
        holders = GpuHolders(Snapshot(self._driver, claims=claims))
        in_use = [str(each) for each in self.gpus if holders.claims_on(each.status.node_name, each.status.name)]
        if in_use:
            self.cluster.warn(f"the plugin lets go of {some(in_use)} only once all pods have left")
        wanted = {str(each) for each in self.gpus} - {*in_use}
        serving = serving_nodes(self.cluster, "it is not known which plugins run", self._driver) or set()

        def attached() -> list[str]:
            gpus = [NamedGpu(*each) for node in self._parts for each in self.cluster.devices_with_specs(node)]
            held = (each for each in gpus if str(each) in wanted and each.status.node_name in serving)
            return [str(each) for each in held if each.status.state not in (DETACHED, STANDING_BY)]

        if not wait_for(lambda: not attached(), self._time_for(_DETACH_SECONDS), every=_POLL_SECONDS / 2):
            self.cluster.warn(f"the plugin has not let go of {some(attached())}, so a reset would fail")

    def _time_for(self, seconds: float) -> float:
        return max(0, min(seconds, self._deadline - time.monotonic()))
