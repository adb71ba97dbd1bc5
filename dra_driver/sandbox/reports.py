"""What a sandbox's hardware and pods look like. Nothing here asks the driver."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from dra_driver.sandbox.machine import Machine
from dra_driver.sandbox.paths import NodePaths, SandboxPaths


def mps_daemons(node: NodePaths) -> dict[int, set[str]]:
    """The devices of each control daemon that runs on the node, by process id."""
    daemons = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError), open(f"/proc/{pid}/comm", "rb", buffering=0) as name:
            if not name.read(16).startswith(b"nvidia-cuda-mps"):  # many times quicker than a command line
                continue
            process = psutil.Process(pid)
            command = process.cmdline()
            is_daemon = command and command[0].endswith("nvidia-cuda-mps-control") and {"-f", "-d"} & set(command)
            if is_daemon and any(Path(path).is_relative_to(node.root) for path in (command[0], process.cwd())):
                daemons[pid] = set(process.environ().get("CUDA_VISIBLE_DEVICES", "").split(","))
    return daemons


def node_hardware(node: NodePaths) -> list[dict[str, Any]]:
    daemons = mps_daemons(node).values()
    gpus = []
    for gpu in Machine(node.driver_root).report():
        partitions = gpu.pop("partitions")
        uuids = {gpu["uuid"], *(partition["uuid"] for partition in partitions)}
        serving = sum(bool(uuids & devices) for devices in daemons)
        gpus.append({"node": node.name, **gpu, "mpsDaemons": serving, "partitions": partitions})
    return gpus


def hardware(paths: SandboxPaths) -> list[dict[str, Any]]:
    return [gpu for node in paths.nodes() for gpu in node_hardware(node)]


def containers(paths: SandboxPaths) -> list[dict[str, Any]]:
    """What each container of a running pod would have been given."""
    found = []
    for path in (path for node in paths.nodes() for path in node.pods.glob("*.json")):
        with suppress(FileNotFoundError):
            found += json.loads(path.read_text())
    return sorted(found, key=lambda container: (container["namespace"], container["pod"]))
