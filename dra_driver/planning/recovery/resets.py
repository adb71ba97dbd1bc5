"""When the plugin lets go of a GPU, when it resets one, and when it asks for a reboot."""

from collections.abc import Iterable, Mapping, Sequence

from dra_driver.model.api.device import REFUSED, DeviceStatus
from dra_driver.model.api.maintenance.device_spec import ADMINISTRATOR, NO_SPEC, REMEDIATION, DeviceSpec
from dra_driver.model.common.errors import one_line
from dra_driver.model.common.objects import Object
from dra_driver.model.state.health import HealthCondition
from dra_driver.model.state.reset import Reset
from dra_driver.planning.gpu.view import GpuView

REBOOT_CONDITION = "GPURebootRequired"

_FOREIGN = "it has MIG instances that the driver did not make, and a reset would destroy them"


def is_to_be_detached(spec: DeviceSpec) -> bool:
    return any(each.detach for each in spec.cordons.values())


def is_empty(view: GpuView, conditions: Sequence[HealthCondition]) -> bool:
    """On a faulty GPU, what released claims have left may never be undone. A reset takes it along."""
    return view.record.is_empty or (bool(conditions) and not view.record.uses(released=False))


def due_reset(spec: DeviceSpec, view: GpuView, last: Reset | None, boot_id: str) -> Reset | None:
    """The one to begin, or its refusal. None on a GPU that an administrator has cordoned, and may be working on."""
    cordon = spec.cordons.get(REMEDIATION)
    if not (cordon and cordon.reset and cordon.since) or ADMINISTRATOR in spec.cordons:
        return None
    begun = last if last and last.requested == cordon.since else None
    if begun and begun.status_in(boot_id):
        return None
    if view.foreign_instances and not begun:
        return Reset(boot_id=boot_id, requested=cordon.since, result=REFUSED, message=_FOREIGN)
    found = view.record.found
    return Reset(
        boot_id=boot_id,
        requested=cordon.since,
        is_after_reboot=bool(begun),
        mig_enabled=view.state.mig_enabled if found.mig_enabled is None else found.mig_enabled,
        compute_mode=view.state.compute_mode if found.compute_mode is None else found.compute_mode,
    )


def why_reboot(statuses: Iterable[DeviceStatus], specs: Mapping[str, DeviceSpec], boot_id: str) -> str | None:
    """`specs` are by UUID. A cordon from before the last reboot asks for none, even while the controller is down."""
    reasons = []
    for gpu in statuses:
        cordons = specs.get(gpu.uuid, NO_SPEC).cordons
        cordon = cordons.get(REMEDIATION)
        if cordon and cordon.reboot and cordon.boot_id == boot_id and gpu.faults and ADMINISTRATOR not in cordons:
            refusal = gpu.reset.message if gpu.reset and gpu.reset.requested == cordon.since else ""
            reasons.append(f"{cordon.reason}, and cannot be reset: {refusal}" if refusal else gpu.faults[0].message)
    return one_line("; ".join(reasons)) or None


def reboot_condition_change(node: Object, why: str | None, now: str) -> Object | None:
    """A merge patch of the Node's status. The condition is there only while it is true."""
    conditions = node.get("status", {}).get("conditions", [])
    old: Object = next((each for each in conditions if each["type"] == REBOOT_CONDITION), {})
    if old.get("message") == why:
        return None
    times = {"lastHeartbeatTime": now, "lastTransitionTime": old.get("lastTransitionTime", now)}
    new = {"type": REBOOT_CONDITION, "status": "True", "reason": "GPUFault", "message": why} | times
    changed = [*(each for each in conditions if each is not old), *([new] if why else [])]
    return {
        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
        "status": {"conditions": changed or None},
    }
