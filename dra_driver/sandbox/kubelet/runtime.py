"""Resolving CDI device IDs as a container runtime would, short of starting the container."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from dra_driver.model.common.errors import DriverError
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY, MPS_PIPE_DIRECTORY, PRELOAD_LISTS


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
    edits = []
    applied = set()
    for device_id in ids:
        paths = sources_of.get(device_id, [])
        found = dict(_devices_in(paths[0])).get(device_id) if len(paths) == 1 else None
        if found is None:
            raise DriverError(f"unresolvable CDI device {device_id}")
        spec, device = found
        if paths[0] not in applied:
            applied.add(paths[0])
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


def environment_for(directory: Path, edits: dict[str, Any], device: str) -> dict[str, str]:
    """The variables that give a plain process what `edits` give a container. `device` is a UUID. No hook is run.

    Links that it makes under `directory` stand for the mounts, LD_PRELOAD for /etc/ld.so.preload, and
    CUDA_VISIBLE_DEVICES for the device nodes.
    """
    mounts = {path: mount["hostPath"] for path, mount in edits["mounts"].items()}
    libraries = edits["env"]["NVIDIA_CTK_LIBCUDA_DIR"]
    for path in sorted(mounts):
        if path.startswith((f"{libraries}/", f"{LIMITER_DIRECTORY}/", MPS_PIPE_DIRECTORY)):
            _mount(mounts[path], path, directory)
    preloaded = Path(mounts[PRELOAD_LISTS[0]]).read_text().split() if PRELOAD_LISTS[0] in mounts else []
    return {
        "CUDA_MPS_PIPE_DIRECTORY": str(directory),  # so that it joins no daemon of the host's
        **{name: f"{directory}{value}" if value.startswith("/") else value for name, value in edits["env"].items()},
        "CUDA_VISIBLE_DEVICES": device,
        "LD_LIBRARY_PATH": f"{directory}{libraries}",
        "LD_PRELOAD": ":".join(f"{directory}{path}" for path in preloaded),
    }


def _mount(source: str, path: str, directory: Path) -> None:
    target = Path(f"{directory}{path}")
    if target.exists():  # a ledger, which without a tmpfs of its own is in its share's directory
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    # The limiter looks for its shares beside the file that it was loaded from.
    if path.startswith(LIMITER_DIRECTORY) and Path(source).is_file():
        shutil.copy(source, target)
    else:
        target.symlink_to(source)
