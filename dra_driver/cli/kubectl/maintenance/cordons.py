"""`kubectl gpu cordon` and `uncordon`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dra_driver.cli.kubectl.cluster import Cluster
from dra_driver.cli.kubectl.options import DryRunMode
from dra_driver.cli.kubectl.snapshots import nodes_with
from dra_driver.kube.api import DEVICES, POOLS
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.maintenance.device_spec import (
    ADMINISTRATOR,
    FAILING,
    LONGEST_REASON,
    UNCORDONED,
    Cordon,
    DeviceSpec,
)
from dra_driver.model.common.errors import DriverError, printable, quote, suggest
from dra_driver.model.common.objects import Object
from dra_driver.planning.status.device_objects import device_object_name

_SUFFIXES = {"none": "", "client": " (dry run)", "server": " (server dry run)"}
_MOST_SUGGESTED = 20


class NamedGpu(NamedTuple):
    status: DeviceStatus
    spec: DeviceSpec

    def __str__(self) -> str:
        return f"{self.status.node_name}/{self.status.name}"


def say(subject: object, outcome: str, dry_run: DryRunMode = "none") -> None:
    print(printable(f"{subject} {outcome}{_SUFFIXES[dry_run]}"), flush=True)


def find_gpus(cluster: Cluster, targets: Sequence[str], labels: str | None) -> list[NamedGpu]:
    """Every target is found before any GPU is changed."""
    if bool(targets) == bool(labels):
        raise DriverError("name NODE/gpu-N, NODE or pool/NAME, or else give a selector for nodes with -l")
    gpus = [NamedGpu(*each) for each in cluster.devices_with_specs()]
    gpus.sort(key=lambda each: (each.status.node_name, each.status.index))
    nodes = nodes_with(cluster, labels) or set()
    found = [each for each in gpus if each.status.node_name in nodes]
    if labels and not found:
        raise DriverError(f"no node with the labels {quote(labels)} has a GPU")
    found += [gpu for target in targets for gpu in _named_by(cluster, target, gpus)]
    return list({str(each): each for each in found}.values())


def _named_by(cluster: Cluster, target: str, gpus: Sequence[NamedGpu]) -> list[NamedGpu]:
    nodes = sorted({each.status.node_name for each in gpus})
    first, slash, rest = target.partition("/")
    if first in ("pool", "gpupool") and slash and not (first in nodes and re.fullmatch(r"gpu-[0-9]+", rest)):
        if found := [each for each in gpus if each.status.pool == rest]:
            return found
        pools = [each["metadata"]["name"] for each in cluster.each(POOLS, metadata_only=True)]
        if rest in pools:
            raise DriverError(f"GPUPool {rest} has no GPU")
        raise DriverError(f"there is no GPUPool {quote(rest)}" + (f"; {suggest(rest, pools)}" if pools else ""))
    node, slash, name = (rest if first in ("node", "nodes") and first not in nodes else target).partition("/")
    own = [each for each in gpus if each.status.node_name == node]
    if not own:
        remedy = suggest(node, nodes[:_MOST_SUGGESTED]) if nodes else "kubectl gpu doctor says why"
        raise DriverError(f"no node {quote(node)} has a GPU; {remedy}")
    if found := [each for each in own if not slash or name in (each.status.name, each.status.uuid)]:
        return found
    raise DriverError(f"{node} has no GPU {quote(name)}; it has {', '.join(each.status.name for each in own)}")


def cordon(
    cluster: Cluster, gpus: Sequence[NamedGpu], reason: str | None, dry_run: DryRunMode, *, detach: bool
) -> None:
    """One that is cordoned already keeps its reason, unless there is a new one."""
    if len(reason or "") > LONGEST_REASON:
        raise DriverError(f"--reason may have at most {LONGEST_REASON} characters")
    first = Cordon(reason=f"kubectl gpu {'drain' if detach else 'cordon'}", since=cluster.api.server_time())
    for gpu in gpus:
        old = gpu.spec.cordons.get(ADMINISTRATOR)
        changes = ({"reason": printable(reason)} if reason else {}) | ({"detach": True} if detach else {})
        new = (old or first).model_copy(update=changes)
        if new != old:
            _patch(cluster, gpu, {"cordons": {ADMINISTRATOR: new.as_json()}}, dry_run)
        say(gpu, "already cordoned" if old else "cordoned", dry_run)


def uncordon(cluster: Cluster, gpus: Sequence[NamedGpu], dry_run: DryRunMode) -> None:
    """The controller lifts its own cordons, and would only put them back."""
    now = cluster.api.server_time()
    for gpu in gpus:
        lifted = gpu.spec.cordons.keys() & {ADMINISTRATOR, FAILING}
        change: Object = {"cordons": dict.fromkeys(lifted)}
        if FAILING in lifted:
            change["history"] = gpu.spec.history_with(now, UNCORDONED, "an administrator put it back into service")
        if lifted:
            _patch(cluster, gpu, change, dry_run)
        left = DeviceSpec(cordons={by: each for by, each in gpu.spec.cordons.items() if by not in lifted})
        if left.why_cordoned:
            cluster.warn(f"{gpu} stays out of service until the controller is done: {left.why_cordoned}")
        if lifted or not left.why_cordoned:
            say(gpu, "uncordoned" if lifted else "already uncordoned", dry_run)


def _patch(cluster: Cluster, gpu: NamedGpu, spec: Object, dry_run: DryRunMode) -> None:
    """Strictly, or a CRD from before cordons would drop it in silence."""
    if dry_run != "client":
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run == "server" else {})
        name = device_object_name(gpu.status.node_name, gpu.status.name)
        cluster.api.request("PATCH", f"{DEVICES}/{name}", {"spec": spec}, query)
