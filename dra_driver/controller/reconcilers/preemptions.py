"""Carrying out the preemptions that the queue has planned."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from dra_driver.kube.api import POOLS, Api
from dra_driver.kube.evictions import EvictionError, Evictor, stored_pod
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.metrics.node_metrics import Point
from dra_driver.planning.queueing.plan import Preemption
from dra_driver.system.logs import Notices

_REASON = "GPUPreempted"
_DRY_RUN_REASON = "GPUWouldBePreempted"


class Preemptor:
    def __init__(self, api: Api, evictor: Evictor) -> None:
        self._api = api
        self._evictor = evictor
        self._notices = Notices()

    def points(self) -> Iterator[Point]:
        yield "gpu_dra_preempted_pods_total", {"dry_run": "false"}, self._evictor.counts[_REASON, False]
        yield "gpu_dra_preempted_pods_total", {"dry_run": "true"}, self._evictor.counts[_DRY_RUN_REASON, True]

    def apply(self, preemptions: Sequence[Preemption]) -> None:
        for preemption in preemptions:
            if preemption.is_dry_run:
                self._evictor.report(preemption.victims, _DRY_RUN_REASON, preemption.cause)
            else:
                # The queue learns of a refusal from the evictor.
                with self._notices.catching("cannot preempt"), suppress(EvictionError):
                    is_needed = partial(self._is_needed, preemption)
                    self._evictor.evict(preemption.victims, _REASON, preemption.cause, is_needed)

    def _is_needed(self, preemption: Preemption) -> bool:
        """The pools are read again, since a watch can be silent for a minute before that is noticed."""
        pools = (self._api.find_in(POOLS, name) or {} for name in preemption.pools)
        specs = (each.get("spec", {}).get("preemption", {}) for each in pools)
        is_enabled = all(each.get("enabled") and not each.get("dryRun") for each in specs)
        return is_enabled and self._still_waits(preemption.preemptor)

    def _still_waits(self, pod: Pod) -> bool:
        """The scheduler may just have found it other room, or its owner may have deleted it."""
        stored = stored_pod(self._api, pod.namespace, pod.name, pod.uid)
        return bool(stored and not stored.node_name)
