"""Whether another driver has this node's GPUs, and how to say so."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from dra_driver.model.common.errors import some
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.planning.prepare.cdi import cdi_kind

# NVIDIA's and GKE's device plugins, HAMi, nos, Volcano and Aliyun. NVIDIA's network cards are under nvidia.com too.
_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu|mig-)|volcano\.sh/v?gpu|aliyun\.com/gpu")
_GPU_PLUGIN_SOCKET = re.compile(r"nvidia-(gpu|mig-)|nvidiaGPU|aliyungpushare")
_PODS_HOLD = "pods hold GPUs that"


@dataclass(frozen=True)
class PodDevices:
    """What kubelet has given one live pod."""

    pod: str
    resources: frozenset[str] = frozenset()
    cdi_ids: frozenset[str] = frozenset()


@dataclass(frozen=True)
class OtherDriverSigns:
    """What can be seen of other drivers on a node."""

    dra_plugins: frozenset[str] = frozenset()
    """The names under which GPU drivers other than this one accept kubelet's calls."""
    device_plugin_sockets: frozenset[str] = frozenset()
    allocatable: Mapping[str, str] = field(default_factory=dict)
    nvidia_claims: frozenset[str] = frozenset()
    """The UIDs for which NVIDIA's driver has written a CDI spec since the node booted."""
    nvidia_mps_daemons: frozenset[str] = frozenset()
    pods: tuple[PodDevices, ...] | None = None
    """None where there is no kubelet to ask, or it has never answered."""


def reasons_to_yield(signs: OtherDriverSigns) -> tuple[str, ...]:
    """Each reason to keep off the GPUs, with its remedy."""
    return (*_serving(signs), *_pods_with_gpus(signs))


def without_pods(reason: str) -> str:
    """For Events, which tenants read."""
    return re.sub(r"\(.*\)", "(the plugin's log names them)", reason) if reason.startswith(_PODS_HOLD) else reason


def is_gpu_plugin_socket(name: str) -> bool:
    return bool(_GPU_PLUGIN_SOCKET.match(name))


def _serving(signs: OtherDriverSigns) -> Iterator[str]:
    for name in sorted(signs.dra_plugins):
        who = "NVIDIA's DRA plugin" if name == DEFAULT_DRIVER else "another DRA plugin"
        yield f"{who} serves this node as {name}; remove it from the node"
    offered = [name for name, count in signs.allocatable.items() if _GPU_RESOURCE.match(name) and count != "0"]
    if evidence := offered or signs.device_plugin_sockets:
        yield f"a GPU device plugin serves this node ({a_few(evidence)}); remove it from the node"
    if daemons := [f"mps-control-daemon-{each}" for each in signs.nvidia_mps_daemons]:
        yield (
            f"MPS daemons of NVIDIA's DRA plugin run ({a_few(daemons)}); once their pods have ended, "
            "delete those Deployments and reset the GPUs' compute mode with nvidia-smi -c DEFAULT"
        )


def _pods_with_gpus(signs: OtherDriverSigns) -> Iterator[str]:
    remedy = "let them end, or delete them"
    if signs.pods is None:
        if signs.nvidia_claims:
            yield f"NVIDIA's DRA plugin prepared claims that are still in use ({a_few(signs.nvidia_claims)}); {remedy}"
        return
    # A spec that no pod uses is one that NVIDIA's driver failed to remove.
    prefixes = tuple(f"{cdi_kind(DEFAULT_DRIVER)}={uid}-" for uid in signs.nvidia_claims)
    if pods := [each.pod for each in signs.pods if any(name.startswith(prefixes) for name in each.cdi_ids)]:
        yield f"{_PODS_HOLD} NVIDIA's DRA plugin prepared ({a_few(pods)}); {remedy}"
    if pods := [each.pod for each in signs.pods if any(map(_GPU_RESOURCE.match, each.resources))]:
        yield f"{_PODS_HOLD} a device plugin gave them ({a_few(pods)}); {remedy}"


def a_few(names: Iterable[str]) -> str:
    return some(sorted(names), 3)
