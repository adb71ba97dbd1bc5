"""Whether a claim may have its devices, and what their GPUs' records become if so. Nothing is touched here."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dra_driver.model.claim import Claim, Result
from dra_driver.model.errors import DriverError, InvalidError, Problem, quote
from dra_driver.model.gpu import Partition, TimeSlice, gpu_name_of
from dra_driver.model.parameters import MpsConfig, memory_limits
from dra_driver.model.record import Daemon, DeviceRef, Found, GpuRecord, Holding, Use
from dra_driver.planning.precedence import Group
from dra_driver.planning.view import GpuView

_MULTI_USER_COMPUTE_CAPABILITY = (7, 0)
_AGAIN = "delete the pod and its claim, so that the scheduler chooses again"


@dataclass(frozen=True)
class _Device:
    result: Result
    view: GpuView
    partition: Partition | None

    @property
    def ref(self) -> DeviceRef:
        return ref_to(self.view, self.partition)

    @property
    def on_demand(self) -> bool:
        return self.partition is not None and self.partition.compute is None

    @property
    def key(self) -> str:
        """What per-device limits go by: the UUID, or the name of a partition that has none yet."""
        if self.partition is None:
            return self.view.gpu.uuid
        return self.partition.compute.uuid if self.partition.compute else self.partition.name


def ref_to(view: GpuView, partition: Partition | None) -> DeviceRef:
    if partition is None:
        return DeviceRef(gpu=view.gpu.uuid)
    compute_id = partition.compute.id if partition.compute and partition.is_split else None
    return DeviceRef(gpu=view.gpu.uuid, slot=partition.slot, compute_id=compute_id)


def partition_named(view: GpuView, device: str) -> Partition | None:
    """None for the GPU itself."""
    if device == view.gpu.name:
        return None
    for partition in (*view.foreign_partitions, *(Partition(view.gpu, slot) for slot in view.gpu.slots)):
        if partition.name == device:
            return partition
    raise DriverError(f"{view.gpu} has no device {quote(device)} any more; {_AGAIN}")


def is_recorded(claim: Claim, views: Mapping[str, GpuView]) -> bool:
    """Whether the records already give the claim exactly its devices."""
    recorded = {use.device for v in views.values() for uid, use in v.record.uses(released=False) if uid == claim.uid}
    return recorded == {result.device for result in claim.results if not result.admin_access}


def admit(claim: Claim, groups: Sequence[Group], views: Mapping[str, GpuView]) -> dict[str, GpuRecord]:
    """The new records, by GPU name as `views` is. Raises DriverError whatever the scheduler thought would fit."""
    uses: list[Use] = []
    for group in groups:
        devices = [_device(result, views) for result in group.results]
        daemons = _daemons(claim, group, devices, group.parameters.mps) if group.parameters.mps else {}
        for device in devices:
            _check_free(device, uses)
            _check_mode(device)
            uses.append(
                Use(
                    device=device.result.device,
                    ref=device.ref,
                    on_demand=device.on_demand,
                    time_slice=group.parameters.time_slice,
                    daemon=daemons.get(device.key),
                )
            )
    records = {}
    uncounted = any("/" not in result.pool for result in claim.results)
    for name, view in views.items():
        if here := tuple(use for use in uses if use.ref.gpu == view.gpu.uuid):
            holding = Holding(namespace=claim.namespace, name=claim.name, uses=here, uncounted=uncounted or None)
            changes = {"claims": view.record.claims | {claim.uid: holding}, "found": _found(view, here)}
            records[name] = view.record.model_copy(update=changes)
    return records


def _device(result: Result, views: Mapping[str, GpuView]) -> _Device:
    view = views[gpu_name_of(result.device)]
    return _Device(result, view, partition_named(view, result.device))


def _check_free(device: _Device, own: Sequence[Use]) -> None:
    view, name = device.view, device.result.device
    for uid, use in view.record.uses():
        if use.ref.conflicts_with(device.ref):
            holder = view.record.claims[uid]
            state = "is still being released from" if holder.released else "is in use by"
            raise DriverError(
                f"{name} is not free on {view.gpu}: {use.device} {state} claim {holder.namespace}/{holder.name}; "
                "the pod starts once that claim's pods and their processes have ended"
            )
    for use in own:
        if use.ref.conflicts_with(device.ref):
            raise DriverError(f"{name} and {use.device} overlap on {view.gpu}, yet were allocated together; {_AGAIN}")
    if device.partition is None or device.on_demand:
        for instance in view.foreign_instances:
            if device.partition is None or instance.slot.overlaps(device.partition.slot):
                raise DriverError(
                    f"{name} is not free on {view.gpu}: GPU instance {instance.id} is in the way, and the driver did "
                    f"not make it; destroy it with nvidia-smi mig -dgi, or {_AGAIN}"
                )


def _check_mode(device: _Device) -> None:
    view = device.view
    needs_mig = device.partition is not None
    if needs_mig != view.state.mig_enabled and (why := view.why_mode_is_fixed):
        mode = "on" if needs_mig else "off"
        raise DriverError(f"{device.result.device} needs MIG mode {mode} on {view.gpu}, but {why}; or {_AGAIN}")
    if device.on_demand and (view.gpu.vgpu_guest or not view.policy.allows_mig):
        raise DriverError(f"the driver may no longer make partitions on {view.gpu}; {_AGAIN}")


def _found(view: GpuView, uses: Sequence[Use]) -> Found:
    """Notes each setting that `uses` take over, unless an earlier claim's note is still there."""
    found, state = view.record.found, view.state
    taken: dict[str, object] = {}
    if any((use.ref.slot is not None) != state.mig_enabled for use in uses):
        taken["mig_enabled"] = state.mig_enabled
    if any(use.compute_mode is not None for use in uses):
        taken["compute_mode"] = state.compute_mode
    if any(use.time_slice is not None for use in uses):
        taken["time_slice"] = state.time_slice or TimeSlice.DEFAULT
    return found.model_copy(update=taken | found.model_dump(exclude_none=True))


def _daemons(claim: Claim, group: Group, devices: Sequence[_Device], config: MpsConfig) -> dict[str, Daemon]:
    """By device key. A config's GPUs share one daemon. Partitions get one per request, as CUDA uses only one."""
    try:
        limits = memory_limits(config, [device.key for device in devices])
        if config.multi_user:
            _check_multi_user(devices)
    except InvalidError as error:
        raise error.under(f"{group.path}.{group.parameters.sharing_path}") from None
    served: dict[str, list[_Device]] = {}
    for device in sorted(devices, key=lambda device: device.key):
        served.setdefault(device.result.parent_request if device.partition else "", []).append(device)
    daemons: dict[str, Daemon] = {}
    for members in served.values():
        identity = " ".join([claim.uid, *(member.result.device for member in members)])
        daemon = Daemon(
            id=hashlib.sha256(identity.encode()).hexdigest()[:16],
            devices=tuple(member.ref for member in members),
            memory_limits_mib=tuple(limits.get(member.key) for member in members),
            thread_percentage=config.default_active_thread_percentage or None,
            multi_user=config.multi_user,
        )
        daemons |= {member.key: daemon for member in members}
    return daemons


def _check_multi_user(devices: Sequence[_Device]) -> None:
    for gpu in (device.view.gpu for device in devices):
        if gpu.compute_capability < _MULTI_USER_COMPUTE_CAPABILITY:
            major, minor = gpu.compute_capability
            message = (
                f"needs compute capability 7.0 or later, but {gpu} has {major}.{minor}; "
                "remove it, or select a newer GPU by cudaComputeCapability"
            )
            raise InvalidError([Problem("mpsConfig.multiUser", message)])
