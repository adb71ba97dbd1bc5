"""What an idle sandbox looks like, and so what a run has left behind."""

import os
from pathlib import Path

from dra_driver.kube.api import RESOURCE_API
from dra_driver.sandbox.paths import NodePaths
from dra_driver.sandbox.reports import mps_daemons
from tests.support.cluster import Sandbox
from tests.support.gpus import devices
from tests.support.maintenance import specs

_LASTING = ("locks", ".locks", "ld.so.preload", "libgpu-limiter.so", "preload-hook", "limiter-checks.json")
"""Made once for a node, when first needed."""


class Baseline:
    """Take it before the first pod."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._hardware = sandbox.hardware()
        self._files = {path for node in sandbox.paths.nodes() for path in _files(node)}
        self._offered = {node.name: sandbox.offered(node.name) for node in sandbox.paths.nodes()}

    def leaks(self) -> list[str]:
        sandbox = self._sandbox
        claims = sandbox.api.get(f"{RESOURCE_API}/resourceclaims")["items"]
        found = [f"pod {pod['metadata']['name']} remains" for pod in sandbox.pods()]
        found += [f"claim {claim['metadata']['name']} remains" for claim in claims]
        found += [f"a GPU has changed to {gpu}" for gpu in sandbox.hardware() if gpu not in self._hardware]
        kept = {name: spec for name, spec in specs(sandbox).items() if spec.get("cordons") or spec.get("reservation")}
        found += [f"{name} is still kept from pods: {spec}" for name, spec in kept.items()]
        files = set(sandbox.leftovers())
        for node in sandbox.paths.nodes():
            files |= _files(node) - self._files
            found += [f"MPS daemon {pid} still runs on {node.name}" for pid in mps_daemons(node)]
            before, now = self._offered[node.name], devices(sandbox.slices(node.name))
            differences = {
                "are tainted": [name for name, device in now.items() if device.get("taints")],
                "are not offered as before": [name for name in before | now if before.get(name) != now.get(name)],
            }
            found += [
                f"{len(names)} devices of {node.name} {how}, such as {names[0]}"
                for how, names in differences.items()
                if names
            ]
        return found + [f"{path} remains" for path in sorted(files)]


def _files(node: NodePaths) -> set[Path]:
    """Of any name, so that a new kind of file needs no new check. Each GPU's last reset stays."""
    found = (Path(directory, name) for directory, _, names in os.walk(node.root / "var") for name in names)
    return {path for path in found if path.name not in _LASTING and path.parent.name != "resets"}
