"""What the records of a claim's GPUs become when it is prepared. Nothing is touched here."""

from collections.abc import Mapping, Sequence

from dra_driver.model.hardware.gpu import TimeSlice, gpu_name_of
from dra_driver.model.kube.claim import Claim
from dra_driver.model.state.record import GpuRecord, OriginalSettings, PreparedClaim, PreparedDevice
from dra_driver.planning.gpu.contexts import context_mib
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.allocated import AllocatedDevice
from dra_driver.planning.prepare.bounds import bounds_of, check_limits, qos_without_bounds
from dra_driver.planning.prepare.conflicts import check_conflicts
from dra_driver.planning.prepare.mps import MpsService, plan_mps
from dra_driver.planning.prepare.precedence import ConfigGroup, share_configs


def plan_prepare(claim: Claim, groups: Sequence[ConfigGroup], views: Mapping[str, GpuView]) -> dict[str, GpuRecord]:
    """The new records, by GPU name as `views` is. Raises DriverError for a conflict, whatever the scheduler decided."""
    results = [result for group in groups for result in group.results]
    configs = share_configs(results, claim.configs)
    devices = {r.label: AllocatedDevice(r, views[gpu_name_of(r.device)], configs.get(r.label)) for r in results}
    services = plan_mps(claim.uid, groups, devices)
    uses: list[PreparedDevice] = []
    for group in groups:
        for result in group.results:
            device = devices[result.label]
            service = services.get(result.label)
            check_conflicts(claim, device, uses)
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
                qos=qos_without_bounds(together),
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
            changes = {"claims": view.record.claims | {claim.uid: prepared}, "found": _original_settings(view, here)}
            records[name] = view.record.model_copy(update=changes)
    return records


def _context_mib(device: AllocatedDevice, service: MpsService | None) -> int:
    threads = (service.client_limits or service.daemon).thread_percentage if service else None
    return context_mib(device.view, device.partition, threads)


def _original_settings(view: GpuView, uses: Sequence[PreparedDevice]) -> OriginalSettings:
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


def is_recorded(claim: Claim, views: Mapping[str, GpuView]) -> bool:
    """Whether the records already give the claim exactly its devices."""
    recorded = {use.label for v in views.values() for uid, use in v.record.uses(released=False) if uid == claim.uid}
    return recorded == {result.label for result in claim.results if not result.admin_access}
