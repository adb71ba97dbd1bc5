"""Giving rebalancing something to move, and playing the administrator to whom remediation leaves a failing GPU."""

import itertools
import json
import threading
from collections import Counter
from contextlib import ExitStack, suppress

from benchmarks.soak.workloads import STEADY
from dra_driver.kube.api import DEVICES, namespaced
from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.machine import Machine
from tests.support.cluster import Sandbox
from tests.support.maintenance import cordons
from tests.support.manifests import DRIVER, share
from tests.support.teams import replicas
from tests.support.views import gpu

_ROUND_SECONDS = 20
_BUSY_PERCENT = 50


class Administrator:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._machine = Machine(sandbox.paths.node(STEADY).driver_root)
        self.uncordoned = 0

    def run(self, stop: threading.Event) -> None:
        """Each round has a new Deployment of two busy pods, since no workload is moved twice."""
        sandbox = self._sandbox
        asked = share("2Gi", deviceClassName=f"rebalanced-{STEADY}.pool.{DRIVER}")
        for name in (f"busy{number}" for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count())):
            sandbox.apply(*replicas(name, asked, 2))
            loads: dict[str, ExitStack] = {}
            for _ in range(_ROUND_SECONDS):
                self._follow(name, loads)
                stop.wait(1)
            for load in loads.values():
                load.close()
            sandbox.kubectl("delete", "deployment,resourceclaimtemplate", name, "--wait=false")
            self.uncordon_failing()

    def _follow(self, name: str, loads: dict[str, ExitStack]) -> None:
        """Each of its pods computes for as long as it has a GPU."""
        api = self._sandbox.api
        pods = api.get(namespaced("/api/v1", "default", "pods"), labelSelector=f"app={name}")["items"]
        uids = {each["metadata"]["name"]: each["metadata"]["uid"] for each in pods}
        statuses = (each["status"] for each in api.get(DEVICES, fieldSelector=f"status.nodeName={STEADY}")["items"])
        places = {
            uids[pod]: it["index"] for it in statuses for each in it["tenants"] for pod in each["pods"] if pod in uids
        }
        for uid in loads.keys() - places.keys():
            loads.pop(uid).close()
        for uid in places.keys() - loads.keys():
            loads[uid] = ExitStack()
            client = self._machine.client(
                places[uid], "workload", memory_mib=512, busy_percent=_BUSY_PERCENT, pod_uid=uid
            )
            loads[uid].enter_context(client)

    def uncordon_failing(self) -> None:
        """A fault that strikes during a self-test makes that fail."""
        for name in (name for name, own in cordons(self._sandbox).items() if "Failing" in own):
            with suppress(DriverError):
                gpu(self._sandbox, f"uncordon {name.replace('-gpu-', '/gpu-')}")
                self.uncordoned += 1

    def figures(self) -> dict[str, str]:
        logs = self._sandbox.paths.logs
        lines = [line for path in (logs / "controller.log", *logs.glob("*-plugin.log")) for line in path.open()]
        entries = [json.loads(line) for line in lines if '"evicted a pod"' in line or '"GPUReset' in line]
        evicted = [each for each in entries if each["event"] == "evicted a pod"]
        repairs = sum("remediation" in each["reason"] for each in evicted)
        events = Counter(each["event"] for each in entries)
        return {
            "Pods evicted": f"{repairs} by remediation, {len(evicted) - repairs} by rebalancing",
            "Resets": f"{events['GPUReset']} passed, {events['GPUResetFailed']} failed",
            "Failing GPUs uncordoned": str(self.uncordoned),
        }
