"""The claims that kubelet holds, on disk, so that it can unprepare those whose pods went while it was down."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from dra_driver.model.common.objects import Object
from dra_driver.node.protocol import dra_pb2
from dra_driver.system.files import replace_file


@dataclass
class Held:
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

    def load(self) -> dict[str, Held]:
        for draft in self._directory.glob(".*"):
            draft.unlink()
        saved = (json.loads(path.read_text()) for path in self._directory.glob("*.json"))
        held = (Held(dra_pb2.Claim(**each["claim"]), each["results"], set(each["pods"])) for each in saved)
        return {each.claim.uid: each for each in held}

    def save(self, held: Held) -> None:
        """A claim with no pod is forgotten."""
        claim = held.claim
        path = self._directory / f"{held.claim.uid}.json"
        if held.pods:
            reference = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
            replace_file(path, json.dumps({"claim": reference, "results": held.results, "pods": sorted(held.pods)}))
        else:
            path.unlink(missing_ok=True)
