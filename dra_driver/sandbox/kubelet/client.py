"""The one program that the stand-in kubelet runs: the CUDA client of `kubectl gpu selftest`."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from dra_driver.gpu import cuda_client
from dra_driver.model.api.selftest_pods import CLIENT_COMMAND
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.sandbox.kubelet.runtime import environment_for
from dra_driver.sandbox.machine import Machine
from dra_driver.sandbox.paths import NodePaths

_SECONDS = 60


def run_client(node: NodePaths, container: Object, given: Object) -> Object | None:
    """The state in which it has terminated, or None for any other container. `given` has its devices and CDI edits."""
    arguments = " ".join(container.get("args", ()))
    if tuple(container.get("command", ())) != CLIENT_COMMAND or not re.fullmatch(r"--fill=[0-9]+", arguments):
        return None
    with tempfile.TemporaryDirectory() as directory:
        environment = environment_for(Path(directory), given, _uuid_of(node, given["devices"][0]))
        command = [sys.executable, "-I", "-S", cuda_client.__file__, arguments]
        ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_SECONDS, check=False)
    return {
        "exitCode": 128 - ran.returncode if ran.returncode < 0 else ran.returncode,
        "reason": "Error" if ran.returncode else "Completed",
        "message": ran.stdout or ran.stderr[-2048:],
    }


def _uuid_of(node: NodePaths, device: str) -> str:
    gpu = Machine(node.driver_root).report()[int(gpu_name_of(device).removeprefix("gpu-"))]
    place = re.search(r"-mig-.*-([0-9]+)(-ci[0-9]+)?$", device)
    return str(next(it for it in gpu["partitions"] if it["start"] == int(place[1]))["uuid"] if place else gpu["uuid"])
