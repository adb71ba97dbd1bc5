"""The claims that kubelet holds, on disk, so that it can unprepare those whose pods went while it was down."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from dra_driver.model.common.objects import Object
from dra_driver.node.protocol import dra_pb2
from dra_driver.system.files import replace_file


@dataclass
class ClaimInfo:
    claim: dra_pb2.Claim
    results: list[Object]
    """Of the claim's allocation."""
    pods: set[str] = field(default_factory=set)
    devices: list[dra_pb2.Device] | None = None
    """None until it is prepared. Like the real kubelet, a new one does not take a claim for prepared."""

    @property
    def drivers(self) -> set[str]:
        return {result["driver"] for result in self.results}


class Checkpoint:
    """One file for each claim. Callers serialise their calls for one claim."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def load(self) -> dict[str, ClaimInfo]:
        for draft in self._directory.glob(".*"):
            draft.unlink()
        saved = (json.loads(path.read_text()) for path in self._directory.glob("*.json"))
        infos = (ClaimInfo(dra_pb2.Claim(**each["claim"]), each["results"], set(each["pods"])) for each in saved)
        return {each.claim.uid: each for each in infos}

    def save(self, info: ClaimInfo) -> None:
        """A claim with no pod is forgotten."""
        claim = info.claim
        path = self._directory / f"{claim.uid}.json"
        if info.pods:
            reference = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
            replace_file(path, json.dumps({"claim": reference, "results": info.results, "pods": sorted(info.pods)}))
        else:
            path.unlink(missing_ok=True)
