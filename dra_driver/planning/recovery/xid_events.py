"""Who is told of an XID that leaves its GPU in service, and in what words."""

from dataclasses import dataclass

from dra_driver.model.hardware.xids import APPLICATION_XIDS, MEMORY_XIDS
from dra_driver.model.state.health import GpuEvent
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.recovery.health import place_of


@dataclass(frozen=True)
class XidEvent:
    message: str
    claim: tuple[str, str] | None = None
    """The namespace and name of the one whose pods are told. None for the Node."""
    pod_uids: frozenset[str] = frozenset()
    """If there are any, only these of its pods."""


def xid_events(event: GpuEvent, view: GpuView) -> list[XidEvent]:
    """No message names a tenant, since others read it."""
    slots = place_of(event, view.state)
    where = f"{view.gpu.slot_name(slots[0])} of {view.gpu}" if slots and slots[0] else str(view.gpu)
    said = f"{where} reported XID {event.xid}"
    events = []
    if event.xid in MEMORY_XIDS:
        said += f": {MEMORY_XIDS[event.xid]}"
        events.append(XidEvent(said))
    if event.xid not in APPLICATION_XIDS:
        return events
    is_everywhere = None in slots
    prepared_claims = [
        view.record.claims[uid] for uid, use in view.record.uses() if is_everywhere or use.ref.slot in slots
    ]
    claims = sorted({(prepared.namespace, prepared.name) for prepared in prepared_claims})
    whose = "a process of this pod" if event.pod_uids else "a process on this pod's device, which may be another pod's"
    message = f"{said}, and ended the GPU work of {whose}; restart the application if it failed"
    return events + [XidEvent(message, claim, event.pod_uids) for claim in claims]
