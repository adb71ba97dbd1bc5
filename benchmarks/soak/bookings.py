"""Looking for double bookings, in what ran and in what the scheduler allocated. Nothing here asks the driver."""

import json
from collections.abc import Iterable
from pathlib import Path

from benchmarks.soak.notes import note
from benchmarks.soak.workloads import MODELS, MOST_TENANTS
from dra_driver.kube.api import RESOURCE_API, Api
from dra_driver.kube.informer import Informer
from dra_driver.model.common.objects import Object
from dra_driver.sandbox.kubelet.pods import BOOTED, STARTED, STOPPED
from tests.support.allocations import Device, NodeAllocations


def conflicts(new: list[Object], others: Iterable[Object]) -> list[str]:
    """What is overbooked on the GPUs of `new`. Both are allocation results of one node."""
    gpus = {Device(result["device"]).gpu for result in new}
    results = [*new, *(result for result in others if Device(result["device"]).gpu in gpus)]
    return NodeAllocations([{"status": {"allocation": {"devices": {"results": results}}}}], MODELS).overbooked(
        MOST_TENANTS
    )


class Journal:
    """Replays a kubelet's log. So it misses no overlap, however brief, nor one with a pod that was deleted by force."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._offset = 0
        self._running: dict[str, list[Object]] = {}
        self.prepared: set[str] = set()
        self.violations: list[str] = []

    def read(self) -> list[str]:
        """The pods that have started since the last call, but not those that start again after a reboot."""
        with self._log.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file.read().splitlines(keepends=True) if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        started = []
        for entry in (json.loads(line) for line in lines if line.startswith(b"{")):
            if entry["event"] == BOOTED:
                self._running.clear()
            elif entry["event"] == STOPPED:
                del self._running[entry["uid"]]
            elif entry["event"] == STARTED:
                name = entry["pod"].partition("/")[2]
                held = (result for results in self._running.values() for result in results)
                if found := conflicts(entry["allocated"], held):
                    self.violations.append(f"double booking when {name} started, in {self._log.name}: {found[0]}")
                self._running[entry["uid"]] = entry["allocated"]
                if name not in self.prepared:
                    self.prepared.add(name)
                    started.append(name)
        return started


class Allocations:
    """Counts those that the scheduler made on top of others. Some versions rarely do, and the plugin must refuse."""

    def __init__(self, api: Api, log: Path) -> None:
        self._log = log
        self.overbooked = 0
        self._known: set[str] = set()
        self._mirror = Informer(api, f"{RESOURCE_API}/resourceclaims", self._check)
        self._mirror.start()

    def _check(self) -> None:
        allocated = {
            claim["metadata"]["uid"]: allocation["devices"]["results"]
            for claim in self._mirror.objects
            if (allocation := claim["status"].get("allocation"))
        }
        for uid in allocated.keys() - self._known:
            others = (result for other, results in allocated.items() if other != uid for result in results)
            pool = allocated[uid][0]["pool"]
            if found := conflicts(allocated[uid], (each for each in others if each["pool"] == pool)):
                self.overbooked += 1
                note(self._log, f"Claim {uid} on {pool}: {found[0]}.")
        self._known = set(allocated)
