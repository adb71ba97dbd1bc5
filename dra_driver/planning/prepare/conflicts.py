"""Why a claim cannot have a device that the scheduler chose for it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from dra_driver.model.api.device import FAILED
from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.hardware.gpu import Gpu, Slot, gpu_name_of
from dra_driver.model.kube.claim import Claim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import PLACEHOLDER
from dra_driver.model.state.record import PreparedClaim, PreparedDevice
from dra_driver.planning.gpu.allocations import Consumed, DeviceAllocation, GpuAllocations
from dra_driver.planning.gpu.limiter_check import why_no_shares
from dra_driver.planning.gpu.placement import fits_beside
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.allocated import CHOOSE_AGAIN, AllocatedDevice


class OccupiedError(DriverError):
    """Another claim is in the way, and may be about to end."""


def drained_error(gpu: object) -> DriverError:
    return DriverError(f"{gpu} is drained, and may be reset at any moment; delete the pod")


def without_detached(claim: Claim, detached: Collection[str]) -> Claim:
    """A claim for admin access gets the other GPUs. Raises DriverError for any other that has one of those named."""
    left_out = [result for result in claim.results if gpu_name_of(result.device) in detached]
    if needed := next((result for result in left_out if not result.admin_access), None):
        raise drained_error(gpu_name_of(needed.device))
    return replace(claim, results=tuple(result for result in claim.results if result not in left_out))


def gpus_of(claim: Claim, gpus: Sequence[Gpu], pools: Collection[str], node: str, *, all_answer: bool) -> list[Gpu]:
    """Those of the node's `gpus` that the claim's devices are on. `pools` are the names that its slices can have."""
    known = {gpu.name: gpu for gpu in gpus}
    names = [gpu_name_of(result.device) for result in claim.results]
    for result, name in zip(claim.results, names, strict=True):
        if result.device.startswith(PLACEHOLDER):
            raise DriverError(
                f"DeviceClass {quote(result.device_class)} matched {quote(result.device)}, which is no GPU; add "
                f"device.attributes['{result.driver}'].type != '{PLACEHOLDER}' to its selectors, and {CHOOSE_AGAIN}"
            )
        if result.pool in pools and name not in known and not all_answer:
            raise DriverError(
                f"device {quote(result.device)} is not on a GPU that answers; check it with nvidia-smi, "
                f"or {CHOOSE_AGAIN}"
            )
        if result.pool not in pools or name not in known:
            raise DriverError(
                f"device {quote(result.device)} of pool {quote(result.pool)} is not on node {node}; {CHOOSE_AGAIN}"
            )
    return [gpu for name, gpu in known.items() if name in names]


def check_fabric(views: Iterable[GpuView]) -> None:
    for view in views:
        if view.state.fabric_trouble:
            raise DriverError(f"{view.gpu} cannot be used yet: {view.state.fabric_trouble}")


def check_limiter_works(view: GpuView, prepared: PreparedClaim, pods: Callable[[], Iterable[Pod]]) -> None:
    """For a share that was allocated before the check failed. One that has run, as before a reboot, goes on."""
    check = view.limiter_check
    has_failed = check and check.result == FAILED and any(use.bounds for use in prepared.uses)
    if has_failed and not any(pod.has_started for pod in pods()):
        raise DriverError(
            f"{view.gpu.name} takes no new enforced shares: {why_no_shares(view.gpu, check)}; {CHOOSE_AGAIN}"
        )


def check_conflicts(claim: Claim, device: AllocatedDevice, earlier: Sequence[PreparedDevice]) -> None:
    """`earlier` are the claim's devices that have passed. Raises OccupiedError if waiting may help."""
    wanted = DeviceAllocation.of(claim.uid, device.result.device, device.ref, device.booking)
    own = [DeviceAllocation.of(claim.uid, use.device, use.ref, use.booking) for use in earlier]
    others = GpuAllocations.of_record(device.view.record)
    _check_free(device, others.blocking(wanted), GpuAllocations(own).blocking(wanted), claim.namespace)
    if device.on_demand and wanted.ref.slot:
        _check_engines(device, wanted.ref.slot, earlier)
    if wanted.is_share:
        _check_capacity(device, GpuAllocations([*own, wanted]).on(device.ref), others.on(device.ref))
    _check_mode(device)


def _check_free(
    device: AllocatedDevice, other: DeviceAllocation | None, own: DeviceAllocation | None, namespace: str
) -> None:
    """`other` and `own` are what blocks the device, of another claim and of its own."""
    view = device.view
    name = device.result.device
    if other:
        holder = view.record.claims[other.claim_uid]
        state = "is still being released from" if holder.released else "is in use by"
        # The pod's events show this to its owner, who may not read other namespaces.
        who = f"claim {holder}" if holder.namespace == namespace else f"the claim with UID {other.claim_uid}"
        raise OccupiedError(
            f"{name} is not free on {view.gpu}: {other.device} {state} {who}; "
            "the pod starts once that claim's pods and their processes have ended"
        )
    if own:
        raise DriverError(f"{name} and {own.device} overlap on {view.gpu}, yet were allocated together; {CHOOSE_AGAIN}")
    if device.partition is None or device.on_demand:
        for instance in view.foreign_instances:
            if device.partition is None or instance.slot.overlaps(device.partition.slot):
                raise DriverError(
                    f"{name} is not free on {view.gpu}: GPU instance {instance.id} is in the way, and the driver did "
                    f"not make it; destroy it with nvidia-smi mig -dgi, or {CHOOSE_AGAIN}"
                )


def _check_engines(device: AllocatedDevice, slot: Slot, earlier: Sequence[PreparedDevice]) -> None:
    """Partitions that do not overlap can still need the same engines, as two with `+me` do."""
    view = device.view
    lasting = {each.slot for each in view.foreign_instances}
    lasting |= {use.ref.slot for use in earlier if use.ref.slot and use.ref.gpu == view.gpu.uuid}
    name = device.result.device
    if not fits_beside(view.gpu, slot, lasting - {slot}):
        raise DriverError(f"{name} is not free on {view.gpu}: other partitions hold its engines; {CHOOSE_AGAIN}")
    if not fits_beside(view.gpu, slot, (lasting | view.record.owned_slots) - {slot}):
        raise OccupiedError(
            f"{name} is not free on {view.gpu}: other claims' partitions hold its engines; "
            "the pod starts once their pods and processes have ended"
        )


def _check_capacity(device: AllocatedDevice, own: GpuAllocations, others: GpuAllocations) -> None:
    view = device.view
    name = device.result.device
    supply = device.supply
    wanted = own.consumed
    # Slots name no size and compute is a ceiling, so on an oversold GPU those only stop adding up.
    if wanted.memory_mib > supply.physical_mib and not device.share_slot:
        raise DriverError(
            f"several of the claim's shares fell on {view.gpu} and add up to {wanted.memory_mib}Mi, "
            f"but {name} has only {supply.physical_mib}Mi; ask for less, or write one request for each GPU "
            "and the constraint distinctAttribute: gpu.nvidia.com/uuid"
        )
    # A claim that was allocated out of the total may be running, and is prepared anew after a reboot.
    if device.was_offered_usable_memory:
        _check_usable_memory(device, own.consumed_usable_mib(supply), others.consumed_usable_mib(supply))
    offered = Consumed(supply.memory_mib, supply.compute, supply.tenants)
    units = ("Mi of memory", "% of compute", " shares")
    for asked, booked, most, unit in zip(wanted, others.consumed, offered, units, strict=True):
        if asked and asked + booked > most:
            raise OccupiedError(
                f"{view.gpu} has no room for this share of {name}: it books {asked}{unit}, and other claims still hold "
                f"{booked} of {most}; the pod starts once their pods and processes have ended"
            )


def _check_usable_memory(device: AllocatedDevice, asked: int, booked: int) -> None:
    """The scheduler has not counted a claim that requests `memory` alone."""
    view = device.view
    name = device.result.device
    supply = device.supply
    if asked > supply.usable_mib:
        raise DriverError(
            f"{view.gpu} has no room for this share of {name}: it books {asked}Mi of memory, and NVIDIA's driver "
            f"reserves all but {supply.usable_mib}Mi; ask for less, or for a whole GPU"
        )
    if asked and asked + booked > supply.virtual_mib:
        raise OccupiedError(
            f"{view.gpu} has no room for this share of {name}: it books {asked}Mi of memory, and other claims still "
            f"hold {booked} of {supply.virtual_mib} that are usable; the pod starts once their pods and processes "
            f"have ended. If the claim requests no {USABLE_MEMORY}, {CHOOSE_AGAIN}"
        )


def _check_mode(device: AllocatedDevice) -> None:
    view = device.view
    needs_mig = device.partition is not None
    why = view.why_mode_is_fixed if needs_mig != view.state.mig_enabled else None
    if why:
        mode = "on" if needs_mig else "off"
        raise DriverError(f"{device.result.device} needs MIG mode {mode} on {view.gpu}, but {why}; or {CHOOSE_AGAIN}")
    if device.on_demand and not (view.may_make_partitions and view.policy.spec.allows("MIG")):
        raise DriverError(f"the driver may no longer make partitions on {view.gpu}; {CHOOSE_AGAIN}")
