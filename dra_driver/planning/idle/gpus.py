"""The GPUs whose pools suspend, as of the last health check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.api.usage import GpuUsage
from dra_driver.model.hardware.gpu import ComputeMode
from dra_driver.model.state.record import GpuRecord, PreparedDevice, SuspendAction, SuspendRequest
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.cdi import cdi_name

CHECK_ROOM_MIB = 2048


@dataclass(frozen=True)
class SuspendingGpu:
    """Or one that has yet to resume its shares, since its pool has stopped."""

    view: GpuView
    spec: PoolSpec
    """Its pool's, as that is now."""
    usage: GpuUsage
    is_oversold: bool
    is_healthy: bool


def place_to_check(gpus: Sequence[SuspendingGpu]) -> SuspendingGpu | None:
    """An idle GPU, or else one whose tenants would not miss the memory, and of which none can be resuming."""

    def has_room(gpu: SuspendingGpu) -> bool:
        view = gpu.view
        uses = [use for _, use in view.record.uses()]
        if not all(use.is_share for use in uses) or view.record.margin_mib or gpu.usage.memory_mib is None:
            return False
        promised = 0 if gpu.is_oversold else sum(use.booking.memory_mib for use in uses if use.booking)
        return (view.gpu.usable_mib or 0) - max(gpu.usage.memory_mib, promised) >= CHECK_ROOM_MIB

    def runs_cuda(gpu: SuspendingGpu) -> bool:
        state = gpu.view.state
        return gpu.is_healthy and not state.mig_enabled and state.compute_mode is ComputeMode.DEFAULT

    usable = [each for each in gpus if runs_cuda(each) and (each.view.record.is_empty or has_room(each))]
    return min(usable, key=lambda each: (len(each.view.record.claims), -each.view.gpu.index), default=None)


def with_requests(
    record: GpuRecord, actions: Mapping[str, SuspendAction], annotations: Mapping[str, str], now_ns: int
) -> GpuRecord:
    """`actions`, and the `annotations` that have been heeded, are by the limiter's name for each share."""

    def changed(uid: str, use: PreparedDevice) -> PreparedDevice:
        name = cdi_name(uid, record.claims[uid].account_of(use))
        request = SuspendRequest(action=actions[name], made_at=now_ns) if name in actions else use.request
        heeded = annotations.get(name, use.heeded_annotation)
        return use.model_copy(update={"request": request, "heeded_annotation": heeded})

    return record.with_uses(changed)
