"""Which MPS daemon serves each of a claim's devices, and within which limits."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dra_driver.model.api.parameters import MpsConfig, memory_limits
from dra_driver.model.common.errors import DriverError, errors_under, refuse
from dra_driver.model.kube.claim import Claim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.state.record import Daemon, Limits
from dra_driver.planning.prepare.allocated import AllocatedDevice
from dra_driver.planning.prepare.bounds import total_of
from dra_driver.planning.prepare.precedence import ConfigGroup

_MULTI_USER_COMPUTE_CAPABILITY = (7, 0)


@dataclass(frozen=True)
class MpsService:
    daemon: Daemon
    client_limits: Limits | None = None


def plan_mps(uid: str, groups: Sequence[ConfigGroup], devices: Mapping[str, AllocatedDevice]) -> dict[str, MpsService]:
    """By label, as `devices` is, for those that use MPS. An mpsConfig can only lower a share's limits."""
    tenancies = [device for device in devices.values() if _joins_pool_daemon(device)]
    _check_one_pool_daemon(tenancies)
    services = {}
    for group in groups:
        members = [devices[result.label] for result in group.results]
        config = group.parameters.mps
        with errors_under(f"{group.path}.{group.parameters.sharing_path}"):
            memory = memory_limits(config, list({member.key for member in members})) if config else {}
            if config and config.multi_user:
                _check_multi_user(member for member in members if not _joins_pool_daemon(member))
        for member in filter(_joins_pool_daemon, members):
            limits = _limits(tenancies, memory.get(member.key), config)
            services[member.result.label] = MpsService(_pool_daemon(member), limits)
        if config:
            services |= _own_daemons(uid, [m for m in members if not _joins_pool_daemon(m)], config, memory)
    return services


def claims_beside(pod: Pod, name: str) -> set[str]:
    """The names of the other claims of those of its containers that use this claim."""
    containers = {each.container for each in pod.container_claims if each.claim == name}
    return {each.claim for each in pod.container_claims if each.container in containers} - {name}


def daemons_by_request(claim: Claim, by_label: Mapping[str, str]) -> set[tuple[str, str]]:
    """Pairs of a request's name and a daemon's id."""
    return {(result.parent_request, by_label[result.label]) for result in claim.results if result.label in by_label}


def check_one_daemon_each(pod: Pod, name: str, daemons: Mapping[str, set[tuple[str, str]]]) -> None:
    """Of the containers that use the claim `name`. `daemons` has `daemons_by_request` for each claim's name.

    The runtime keeps only the last socket and the last limits, also of two claims under one pool's daemon.
    """
    for container in dict.fromkeys(each.container for each in pod.container_claims):
        given = {
            (each.claim, daemon)
            for each in pod.container_claims
            for request, daemon in daemons.get(each.claim, ())
            if each.container == container and each.request in (None, request)
        }
        claims = sorted({claim for claim, _ in given})
        if len(given) > 1 and name in claims:
            raise DriverError(
                f"container {container} of pod {pod.name} would get MPS {len(given)} times, from "
                f"{' and '.join(claims)}, but a process can reach only one daemon, with one set of limits; "
                "ask for its devices in one request of one claim, or name one request in its resources.claims"
            )


def _joins_pool_daemon(device: AllocatedDevice) -> bool:
    return device.share is not None and device.view.policy.spec.share.strategy == "MPS"


def _check_one_pool_daemon(tenancies: Iterable[AllocatedDevice]) -> None:
    places = sorted({each.partition.name if each.partition else each.view.gpu.name for each in tenancies})
    if len(places) > 1:
        raise DriverError(
            f"the claim has shares of {' and '.join(places)}, whose pool runs one MPS daemon for each, but a process "
            "can reach only one daemon; tie the requests to one device with matchAttribute: gpu.nvidia.com/uuid, "
            "give each container a claim of its own, or ask for whole GPUs"
        )


def _least(amounts: Iterable[int | None]) -> int | None:
    return min(filter(None, amounts), default=None)


def _limits(on_one_device: Sequence[AllocatedDevice], memory_mib: int | None, config: MpsConfig | None) -> Limits:
    total = total_of(on_one_device)
    configured = memory_mib and _least([memory_mib, on_one_device[0].supply.usable_mib])
    # One that is held to its part of the time needs all of the threads to get what it booked.
    cap = None if on_one_device[0].view.policy.spec.share.yields_compute else total.compute_cap
    return Limits(
        memory_mib=_least([total.memory_limit_mib, configured]),
        thread_percentage=_least([cap, config.default_active_thread_percentage if config else None]),
    )


def _daemon_id(*names: str) -> str:
    return hashlib.sha256(" ".join(names).encode()).hexdigest()[:16]


def _pool_daemon(device: AllocatedDevice) -> Daemon:
    """The same for every tenant. In single-user mode, a tenant with another user ID would wait for all others."""
    return Daemon(
        id=_daemon_id("pool", device.view.gpu.uuid, device.partition.name if device.partition else ""),
        devices=(device.ref,),
        memory_limits_mib=(None,),
        multi_user=device.view.gpu.compute_capability >= _MULTI_USER_COMPUTE_CAPABILITY,
        pooled=True,
    )


def _own_daemons(
    uid: str, devices: Sequence[AllocatedDevice], config: MpsConfig, memory: Mapping[str, int]
) -> dict[str, MpsService]:
    """A config's GPUs share one daemon. Partitions get one per request, as CUDA uses only one."""
    served: dict[str, dict[str, list[AllocatedDevice]]] = {}
    for device in sorted(devices, key=lambda device: device.key):
        request = device.result.parent_request if device.partition else ""
        served.setdefault(request, {}).setdefault(device.key, []).append(device)
    services: dict[str, MpsService] = {}
    for by_key in served.values():
        labels = [device.result.label for same in by_key.values() for device in same]
        limits = [_limits(same, memory.get(key), config) for key, same in by_key.items()]
        daemon = Daemon(
            id=_daemon_id(uid, *labels),
            devices=tuple(same[0].ref for same in by_key.values()),
            memory_limits_mib=tuple(each.memory_mib for each in limits),
            thread_percentage=_least(each.thread_percentage for each in limits),
            multi_user=config.multi_user,
        )
        services |= dict.fromkeys(labels, MpsService(daemon))
    return services


def _check_multi_user(devices: Iterable[AllocatedDevice]) -> None:
    for gpu in (device.view.gpu for device in devices):
        if gpu.compute_capability < _MULTI_USER_COMPUTE_CAPABILITY:
            major, minor = gpu.compute_capability
            refuse(
                "mpsConfig.multiUser",
                f"needs compute capability 7.0 or later, but {gpu} has {major}.{minor}; "
                "remove it, or select a newer GPU by cudaComputeCapability",
            )
