"""Resolving CDI device IDs as a container runtime would, short of starting the container."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from dra_driver.model.errors import DriverError


def _devices_in(path: Path) -> list[tuple[str, tuple[dict[str, Any], dict[str, Any]]]]:
    """Each ID, with its spec and its device. A spec that is gone or broken has none, and spoils no other."""
    try:
        spec = json.loads(path.read_text())
        return [(f"{spec['kind']}={device['name']}", (spec, device)) for device in spec["devices"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


@lru_cache(maxsize=4096)
def _ids_in(path: Path, _version: object) -> tuple[str, ...]:
    """Spares each container the reading of every other's spec."""
    return tuple(device_id for device_id, _ in _devices_in(path))


def resolve_cdi(directory: Path, ids: Iterable[str]) -> dict[str, Any]:
    """The merged edits: for one variable, node or mount point, the last wins."""
    sources_of: dict[str, list[Path]] = {}
    for path in directory.glob("*.json"):
        with suppress(FileNotFoundError):
            status = path.stat()
            for device_id in _ids_in(path, (status.st_ino, status.st_ctime_ns, status.st_size)):
                sources_of.setdefault(device_id, []).append(path)
    edits, applied = [], set()
    for device_id in ids:
        paths = sources_of.get(device_id, [])
        found = dict(_devices_in(paths[0])).get(device_id) if len(paths) == 1 else None
        if found is None:
            raise DriverError(f"unresolvable CDI device {device_id}")
        path, (spec, device) = paths[0], found
        if path not in applied:
            applied.add(path)
            edits.append(spec.get("containerEdits", {}))
        edits.append(device["containerEdits"])

    def gathered(key: str) -> list[Any]:
        return [entry for each in edits for entry in each.get(key, ())]

    nodes = {node["path"]: node for node in gathered("deviceNodes")}
    mounts = {mount["containerPath"]: mount for mount in gathered("mounts")}
    sources = [node.get("hostPath", node["path"]) for node in nodes.values() if "major" not in node]
    sources += [mount["hostPath"] for mount in mounts.values()] + [hook["path"] for hook in gathered("hooks")]
    for source in sources:
        if not Path(source).exists():
            raise DriverError(f"the CDI spec names {source}, which does not exist")
    return {
        "env": dict(variable.split("=", 1) for variable in gathered("env")),
        "deviceNodes": nodes,
        "mounts": mounts,
        "hooks": gathered("hooks"),
    }
