"""Having a pod's claims prepared for the first pod that uses them, and unprepared after the last."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dra_driver.kube.api import RESOURCE_API, Api, namespaced
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import claim_names
from dra_driver.node.protocol import dra_pb2
from dra_driver.sandbox.kubelet.plugins import Plugins
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.files import replace_file


@dataclass
class ClaimInfo:
    claim: dra_pb2.Claim
    results: list[Object]
    """Of the claim's allocation."""
    pods: set[str] = field(default_factory=set)
    devices: list[dra_pb2.Device] | None = None
    """None until it is prepared. Like the real kubelet, a new one does not take a claim for prepared."""


class ClaimManager:
    def __init__(self, api: Api, plugins: Plugins, locks: Locks, checkpoint: Path) -> None:
        """`checkpoint` has a file for each claim, to unprepare those whose pods went while kubelet was down."""
        self._api = api
        self._plugins = plugins
        self._locks = locks
        self._checkpoint = checkpoint
        self._claims = _load(checkpoint)

    def pods(self) -> set[str]:
        """The UIDs of those that hold a claim."""
        return {uid for each in list(self._claims.values()) for uid in list(each.pods)}

    def allocated_to(self, pod_uid: str) -> list[Object]:
        return [result for each in list(self._claims.values()) if pod_uid in each.pods for result in each.results]

    def prepare(self, pod: Object) -> dict[str, list[dra_pb2.Device]]:
        """The devices, by the name that the pod has for each claim."""
        claims = self._claims_of(pod)
        with self._locks.hold(claim["metadata"]["uid"] for claim in claims.values()):
            infos = {name: self._add_pod(claim, pod) for name, claim in claims.items()}
            waiting = {each.claim.uid: each for each in infos.values() if each.devices is None}
            devices: dict[str, list[dra_pb2.Device]] = {uid: [] for uid in waiting}
            for driver, batch in _by_driver(waiting).items():
                for uid, answer in self._plugins.prepare(driver, batch).items():
                    if answer.error:
                        claim = waiting[uid].claim
                        raise DriverError(f"prepare of ResourceClaim {claim.namespace}/{claim.name}: {answer.error}")
                    devices[uid] += answer.devices
            for uid, each in waiting.items():
                each.devices = devices[uid]
            return {name: each.devices or [] for name, each in infos.items()}

    def unprepare(self, pod_uid: str) -> None:
        """Also follows a prepare that failed."""
        uids = [uid for uid, each in list(self._claims.items()) if pod_uid in each.pods]
        with self._locks.hold(uids):
            last = {uid: self._claims[uid] for uid in uids if self._claims[uid].pods == {pod_uid}}
            for each in last.values():
                each.devices = None
            for driver, batch in _by_driver(last).items():
                for uid, answer in self._plugins.unprepare(driver, batch).items():
                    if answer.error:
                        raise DriverError(f"unprepare of ResourceClaim {last[uid].claim.name}: {answer.error}")
            for uid in uids:
                self._claims[uid].pods.discard(pod_uid)
                self._save(self._claims[uid])
                if uid in last:
                    del self._claims[uid]

    def _claims_of(self, pod: Object) -> dict[str, Object]:
        claims = namespaced(RESOURCE_API, pod["metadata"]["namespace"], "resourceclaims")
        return {entry: self._api.get(f"{claims}/{name}") for entry, name in claim_names(pod).items()}

    def _add_pod(self, claim: Object, pod: Object) -> ClaimInfo:
        metadata = claim["metadata"]
        status = claim["status"]
        pod_uid = pod["metadata"]["uid"]
        if all(user["uid"] != pod_uid for user in status.get("reservedFor", ())):
            raise DriverError(f"the pod is not allowed to use ResourceClaim {metadata['name']}")
        results = status["allocation"]["devices"].get("results", [])
        for result in results:
            self._plugins.require(result["driver"])
        reference = dra_pb2.Claim(namespace=metadata["namespace"], name=metadata["name"], uid=metadata["uid"])
        info = self._claims.setdefault(metadata["uid"], ClaimInfo(reference, results))
        info.pods.add(pod_uid)
        self._save(info)  # before the plugin hears of it
        return info

    def _save(self, info: ClaimInfo) -> None:
        """A claim with no pod is forgotten. The caller holds the claim's lock."""
        claim = info.claim
        path = self._checkpoint / f"{claim.uid}.json"
        if info.pods:
            reference = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
            replace_file(path, json.dumps({"claim": reference, "results": info.results, "pods": sorted(info.pods)}))
        else:
            path.unlink(missing_ok=True)


def _load(checkpoint: Path) -> dict[str, ClaimInfo]:
    checkpoint.mkdir(parents=True, exist_ok=True)
    for draft in checkpoint.glob(".*"):
        draft.unlink()
    saved = (json.loads(path.read_text()) for path in checkpoint.glob("*.json"))
    infos = (ClaimInfo(dra_pb2.Claim(**each["claim"]), each["results"], set(each["pods"])) for each in saved)
    return {each.claim.uid: each for each in infos}


def _by_driver(infos: Mapping[str, ClaimInfo]) -> dict[str, list[dra_pb2.Claim]]:
    batches = defaultdict(list)
    for info in infos.values():
        for driver in {result["driver"] for result in info.results}:
            batches[driver].append(info.claim)
    return batches
