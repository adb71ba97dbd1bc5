"""The writes that turn stored objects into the wanted ones, and those for a node's slices and its own object."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dra_driver.model.api.pool import REPORT_ANNOTATION
from dra_driver.model.common.names import MEMORY_QUOTA
from dra_driver.model.common.objects import Object

_NEVER_USED_UP = "1Pi"


@dataclass(frozen=True)
class Writes:
    create: tuple[Object, ...] = ()
    update: tuple[Object, ...] = ()
    delete: tuple[str, ...] = ()
    delete_first: tuple[str, ...] = ()
    """Slices of another pool, which the scheduler would count beside the new ones whatever their generation."""

    def __len__(self) -> int:
        return len(self.requests(""))

    def requests(self, collection: str) -> list[tuple[str, str, Object | None]]:
        """The method, path and body of each. An object that is replaced is deleted last, so that there is no gap."""
        return [
            *(("DELETE", f"{collection}/{name}", None) for name in self.delete_first),
            *(("PUT", f"{collection}/{each['metadata']['name']}", each) for each in self.update),
            *(("POST", collection, each) for each in self.create),
            *(("DELETE", f"{collection}/{name}", None) for name in self.delete),
        ]


def writes_for(wanted: Sequence[Object], present: Sequence[Object]) -> Writes:
    """Nothing if they agree. Objects are matched by name."""
    by_name = {each["metadata"]["name"]: each for each in present}
    create = []
    update = []
    for each in wanted:
        if old := by_name.pop(each["metadata"]["name"], None):
            new = each | {"metadata": _merged(old["metadata"], each["metadata"])}
            if any(new[part] != _without_nulls(old.get(part, {})) for part in new.keys() - {"apiVersion", "kind"}):
                update.append(new)
        else:
            create.append(each)
    return Writes(tuple(create), tuple(update), tuple(by_name))


def plan_writes(wanted: Sequence[Object], present: Sequence[Object], node: Object) -> Writes:
    """Nothing if they agree. The generation rises when the scheduler could otherwise see old and new slices mixed."""
    generation = max((each["spec"]["pool"]["generation"] for each in present), default=1)
    writes = _writes_at(generation, wanted, present, node)
    current = {each["metadata"]["name"] for each in present if each["spec"]["pool"]["generation"] == generation}
    stored = {each["metadata"]["name"]: each for each in present}
    updated = {each["metadata"]["name"]: each for each in writes.update}
    changed = [name for name, each in updated.items() if _in_any_order(each) != _in_any_order(stored[name])]
    outdated = {*changed, *writes.delete, *writes.delete_first}
    if len(outdated) + len(writes.create) > 1 and outdated & current:
        return _writes_at(generation + 1, wanted, present, node)
    return writes


def _in_any_order(resource_slice: Object) -> Object:
    """Slices that differ only in the order of their devices may be seen mixed."""
    spec = _without_nulls(resource_slice["spec"])
    return spec | {"devices": sorted(json.dumps(each, sort_keys=True) for each in spec.get("devices", ()))}


def _writes_at(generation: int, wanted: Sequence[Object], present: Sequence[Object], node: Object) -> Writes:
    slices = []
    for each in wanted:
        spec = each["spec"] | {"pool": each["spec"]["pool"] | {"generation": generation}}
        slices.append(each | {"metadata": each["metadata"] | owned_by(node), "spec": spec})
    writes = writes_for(slices, present)
    pools = {each["spec"]["pool"]["name"] for each in wanted}
    pool_of = {each["metadata"]["name"]: each["spec"]["pool"]["name"] for each in present}
    outdated = tuple(name for name in writes.delete if pool_of[name] in pools)
    return replace(writes, delete=outdated, delete_first=tuple(name for name in writes.delete if name not in outdated))


def owned_by(node: Object) -> Object:
    """`node` is the Node's metadata."""
    owner = {"apiVersion": "v1", "kind": "Node", "name": node["name"], "uid": node["uid"], "controller": True}
    return {"ownerReferences": [owner]}


def _merged(present: Object, wanted: Object) -> Object:
    """What others have added stays."""
    others = {key: value for key, value in present.get("annotations", {}).items() if key != REPORT_ANNOTATION}
    owners = {key: value for key, value in wanted.items() if key == "ownerReferences"}
    return _without_nulls(present | owners | {"annotations": (others | wanted.get("annotations", {})) or None})


def _without_nulls(spec: Object) -> Object:
    """The API server returns `devices: null` for a slice that has none."""
    return {key: value for key, value in spec.items() if value is not None}


def quota_resource_change(node: Object, wanted: bool) -> Object | None:
    """The scheduler places a pod only where each of its resources is listed. Claims set the real limit."""
    amount = _NEVER_USED_UP if wanted else None
    parts = ("capacity", "allocatable")
    if all(node.get("status", {}).get(part, {}).get(MEMORY_QUOTA) == amount for part in parts):
        return None
    return {"status": {part: {MEMORY_QUOTA: amount} for part in parts}}
