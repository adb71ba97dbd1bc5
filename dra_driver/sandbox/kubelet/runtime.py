"""Resolving CDI device IDs as a container runtime would, short of starting the container."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dra_driver.model.errors import DriverError


def resolve_cdi(directory: Path, ids: Iterable[str]) -> dict[str, Any]:
    """The merged edits: for one variable, node or mount point, the last wins."""
    known: dict[str, list[tuple[Path, dict[str, Any], dict[str, Any]]]] = {}
    for path in directory.glob("*.json"):
        with suppress(FileNotFoundError):
            spec = json.loads(path.read_text())
            for device in spec["devices"]:
                known.setdefault(f"{spec['kind']}={device['name']}", []).append((path, spec, device))
    edits, applied = [], set()
    for device_id in ids:
        if len(known.get(device_id, ())) != 1:
            raise DriverError(f"unresolvable CDI device {device_id}")
        path, spec, device = known[device_id][0]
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
