"""The writes that turn a node's slices, and its own object, into the wanted ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dra_driver.model.api.pool import REPORT_ANNOTATION
from dra_driver.model.common.names import MEMORY_QUOTA

Slice = dict[str, Any]

_NEVER_USED_UP = "1Pi"


@dataclass(frozen=True)
class Writes:
    create: tuple[Slice, ...] = ()
    update: tuple[Slice, ...] = ()
    delete: tuple[str, ...] = ()
    delete_first: tuple[str, ...] = ()
    """Slices of another pool, which the scheduler would count beside the new ones whatever their generation."""

    def __len__(self) -> int:
        return len(self.requests(""))

    def requests(self, collection: str) -> list[tuple[str, str, Slice | None]]:
        """The method, path and body of each. An object that is replaced is deleted last, so that there is no gap."""
        return [
            *(("DELETE", f"{collection}/{name}", None) for name in self.delete_first),
            *(("PUT", f"{collection}/{each['metadata']['name']}", each) for each in self.update),
            *(("POST", collection, each) for each in self.create),
            *(("DELETE", f"{collection}/{name}", None) for name in self.delete),
        ]


def plan_writes(wanted: Sequence[Slice], present: Sequence[Slice], node: dict[str, Any]) -> Writes:
    """Nothing if they agree. The generation rises when the scheduler could otherwise see old and new slices mixed."""
    generation = max((each["spec"]["pool"]["generation"] for each in present), default=1)
    writes = _writes_at(generation, wanted, present, node)
    current = {each["metadata"]["name"] for each in present if each["spec"]["pool"]["generation"] == generation}
    outdated = {each["metadata"]["name"] for each in writes.update} | {*writes.delete, *writes.delete_first}
    if len(writes) > 1 and outdated & current:
        return _writes_at(generation + 1, wanted, present, node)
    return writes


def _writes_at(generation: int, wanted: Sequence[Slice], present: Sequence[Slice], node: dict[str, Any]) -> Writes:
    owner = {"apiVersion": "v1", "kind": "Node", "name": node["name"], "uid": node["uid"], "controller": True}
    by_name = {each["metadata"]["name"]: each for each in present}
    create = []
    update = []
    for each in wanted:
        spec = each["spec"] | {"pool": each["spec"]["pool"] | {"generation": generation}}
        old = by_name.pop(each["metadata"]["name"], None)
        metadata = _merged((old or each)["metadata"], each["metadata"]) | {"ownerReferences": [owner]}
        new = each | {"metadata": metadata, "spec": spec}
        if old is None:
            create.append(new)
        elif (_without_nulls(old["spec"]), old["metadata"]) != (spec, metadata):
            update.append(new)
    pools = {each["spec"]["pool"]["name"] for each in wanted}
    outdated = tuple(name for name, old in by_name.items() if old["spec"]["pool"]["name"] in pools)
    return Writes(tuple(create), tuple(update), outdated, tuple(name for name in by_name if name not in outdated))


def _merged(present: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """What others have added stays."""
    others = {key: value for key, value in present.get("annotations", {}).items() if key != REPORT_ANNOTATION}
    return _without_nulls(present | {"annotations": (others | wanted.get("annotations", {})) or None})


def _without_nulls(spec: dict[str, Any]) -> dict[str, Any]:
    """The API server returns `devices: null` for a slice that has none."""
    return {key: value for key, value in spec.items() if value is not None}


def quota_resource_change(node: dict[str, Any], wanted: bool) -> dict[str, Any] | None:
    """The scheduler places a pod only where each of its resources is listed. Claims set the real limit."""
    amount = _NEVER_USED_UP if wanted else None
    parts = ("capacity", "allocatable")
    if all(node.get("status", {}).get(part, {}).get(MEMORY_QUOTA) == amount for part in parts):
        return None
    return {"status": {part: {MEMORY_QUOTA: amount} for part in parts}}
