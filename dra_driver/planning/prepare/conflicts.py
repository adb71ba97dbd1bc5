"""Whether a claim may have its devices, and what their GPUs' records become if so. Nothing is touched here."""

from collections.abc import Mapping, Sequence

from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import TimeSlice, gpu_name_of
from dra_driver.model.kube.claim import Claim
from dra_driver.model.state.record import Booking, GpuRecord, OriginalSettings, PreparedClaim, PreparedDevice
from dra_driver.planning.gpu.contexts import context_mib
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.allocated import CHOOSE_AGAIN, AllocatedDevice
from dra_driver.planning.prepare.bounds import bounds_of, check_limits
from dra_driver.planning.prepare.mps import MpsService, plan_mps
from dra_driver.planning.prepare.precedence import ConfigGroup, share_configs


class OccupiedError(DriverError):
    """Another claim is in the way, and may be about to end."""


def is_recorded(claim: Claim, views: Mapping[str, GpuView]) -> bool:
    """Whether the records already give the claim exactly its devices."""
    recorded = {use.label for v in views.values() for uid, use in v.record.uses(released=False) if uid == claim.uid}
    return recorded == {result.label for result in claim.results if not result.admin_access}


def admit(claim: Claim, groups: Sequence[ConfigGroup], views: Mapping[str, GpuView]) -> dict[str, GpuRecord]:
    """The new records, by GPU name as `views` is. Raises DriverError whatever the scheduler thought would fit."""
    results = [result for group in groups for result in group.results]
    configs = share_configs(results, claim.configs)
    devices = {r.label: AllocatedDevice(r, views[gpu_name_of(r.device)], configs.get(r.label)) for r in results}
    services = plan_mps(claim.uid, groups, devices)
    uses: list[PreparedDevice] = []
    for group in groups:
        for result in group.results:
            device = devices[result.label]
            service = services.get(result.label)
            _check_free(device, uses, claim.namespace)
            _check_room(device, uses)
            _check_mode(device)
            check_limits(device)
            together = [other for other in devices.values() if other.ref == device.ref]
            use = PreparedDevice(
                device=result.device,
                repeat=result.repeat or None,
                ref=device.ref,
                on_demand=device.on_demand,
                time_slice=None if device.partition else group.parameters.time_slice,
                booking=device.booking,
                daemon=service.daemon if service else None,
                client_limits=service.client_limits if service else None,
                bounds=bounds_of(
                    together,
                    under_mps=all(other.result.label in services for other in together),
                    context_mib=max(_context_mib(other, services.get(other.result.label)) for other in together),
                ),
            )
            uses.append(use)
    records = {}
    uncounted = any("/" not in result.pool for result in claim.results)
    for name, view in views.items():
        if here := tuple(use for use in uses if use.ref.gpu == view.gpu.uuid):
            prepared = PreparedClaim(namespace=claim.namespace, name=claim.name, uses=here, uncounted=uncounted or None)
            changes = {"claims": view.record.claims | {claim.uid: prepared}, "found": _found(view, here)}
            records[name] = view.record.model_copy(update=changes)
    return records


def _context_mib(device: AllocatedDevice, service: MpsService | None) -> int:
    threads = (service.client_limits or service.daemon).thread_percentage if service else None
    return context_mib(device.view, device.partition, threads)


def _excludes(use: PreparedDevice, device: AllocatedDevice) -> bool:
    if use.is_share and device.share and use.ref == device.ref:
        return device.share_slot is not None and use.device == device.result.device
    return use.ref.conflicts_with(device.ref)


def _check_free(device: AllocatedDevice, own: Sequence[PreparedDevice], namespace: str) -> None:
    view = device.view
    name = device.result.device
    for uid, use in view.record.uses():
        if _excludes(use, device):
            holder = view.record.claims[uid]
            state = "is still being released from" if holder.released else "is in use by"
            # The pod's events show this to its owner, who may not read other namespaces.
            who = f"claim {holder}" if holder.namespace == namespace else f"the claim with UID {uid}"
            raise OccupiedError(
                f"{name} is not free on {view.gpu}: {use.device} {state} {who}; "
                "the pod starts once that claim's pods and their processes have ended"
            )
    for use in own:
        if _excludes(use, device):
            raise DriverError(
                f"{name} and {use.device} overlap on {view.gpu}, yet were allocated together; {CHOOSE_AGAIN}"
            )
    if device.partition is None or device.on_demand:
        for instance in view.foreign_instances:
            if device.partition is None or instance.slot.overlaps(device.partition.slot):
                raise DriverError(
                    f"{name} is not free on {view.gpu}: GPU instance {instance.id} is in the way, and the driver did "
                    f"not make it; destroy it with nvidia-smi mig -dgi, or {CHOOSE_AGAIN}"
                )


def _totals(bookings: Sequence[Booking]) -> tuple[int, int, int]:
    return sum(b.memory_mib for b in bookings), sum(b.compute for b in bookings), sum(b.tenants for b in bookings)


def _check_room(device: AllocatedDevice, own: Sequence[PreparedDevice]) -> None:
    if not device.share:
        return
    view = device.view
    name = device.result.device
    supply = device.supply
    ref = device.ref
    mine = [device.share, *(use.booking for use in own if use.booking and use.ref == ref)]
    others = [use.booking for _, use in view.record.uses() if use.booking and use.ref == ref]
    units = ("Mi of memory", "% of compute", " shares")
    # Slots name no size and compute is a ceiling, so on an oversold GPU those only stop adding up.
    if (asked := _totals(mine)[0]) > supply.physical_mib and not device.share_slot:
        raise DriverError(
            f"several of the claim's shares fell on {view.gpu} and add up to {asked}Mi, but {name} has only "
            f"{supply.physical_mib}Mi; ask for less, or write one request for each GPU and the constraint "
            "distinctAttribute: gpu.nvidia.com/uuid"
        )
    # A claim that was allocated out of the total may be running, and is prepared anew after a reboot.
    if device.was_offered_usable_memory:
        _check_usable_memory(device, mine, others)
    offered = (supply.memory_mib, supply.compute, supply.tenants)
    for asked, booked, most, unit in zip(_totals(mine), _totals(others), offered, units, strict=True):
        if asked and asked + booked > most:
            raise OccupiedError(
                f"{view.gpu} has no room for this share of {name}: it books {asked}{unit}, and other claims still hold "
                f"{booked} of {most}; the pod starts once their pods and processes have ended"
            )


def _check_usable_memory(device: AllocatedDevice, mine: Sequence[Booking], others: Sequence[Booking]) -> None:
    """The scheduler has not counted a claim that requests `memory` alone."""
    view = device.view
    name = device.result.device
    supply = device.supply
    # A booking of all the memory is held to `memory` alone, as by the scheduler.
    asked = sum(each.memory_mib for each in mine if not supply.is_all(each.memory_mib))
    booked = sum(each.memory_mib for each in others if not supply.is_all(each.memory_mib))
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
    if needs_mig != view.state.mig_enabled and (why := view.why_mode_is_fixed):
        mode = "on" if needs_mig else "off"
        raise DriverError(f"{device.result.device} needs MIG mode {mode} on {view.gpu}, but {why}; or {CHOOSE_AGAIN}")
    if device.on_demand and not (view.may_make_partitions and view.policy.spec.allows("MIG")):
        raise DriverError(f"the driver may no longer make partitions on {view.gpu}; {CHOOSE_AGAIN}")


def _found(view: GpuView, uses: Sequence[PreparedDevice]) -> OriginalSettings:
    """Notes each setting that `uses` take over, unless an earlier claim's note is still there."""
    found = view.record.found
    state = view.state
    taken: dict[str, object] = {}
    if any((use.ref.slot is not None) != state.mig_enabled for use in uses):
        taken["mig_enabled"] = state.mig_enabled
    if any(use.compute_mode is not None for use in uses):
        taken["compute_mode"] = state.compute_mode
    if any(use.time_slice is not None for use in uses):
        taken["time_slice"] = state.time_slice or TimeSlice.DEFAULT
    return found.model_copy(update=taken | found.model_dump(exclude_none=True))
