"""Which shares of one GPU to suspend, and who gets the memory that comes free.

Sizes are in bytes, and times in nanoseconds of the monotonic clock. Those that wait are served in order. Room is made
for one at a time, and a busy tenant keeps its memory for a whole turn, so that none starves and none thrashes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dra_driver.model.api.share_config import QOS_LEVELS, QosName
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.record import SuspendAction
from dra_driver.model.state.tenant import ProcessState, ShareReport
from dra_driver.planning.idle.idleness import NANOSECONDS
from dra_driver.planning.idle.obstacles import NO_HOST_MEMORY, OVER_MEMORY_LIMIT, TOO_FULL

_QUIET = 5 * NANOSECONDS  # without a call, after which a tenant's turn may end early
_HEEDED_WITHIN = 5 * NANOSECONDS
_CONTAINER_HEADROOM = 256 * MIB
_NODE_HEADROOM = 0.1


@dataclass(frozen=True)
class SharedMemory:
    """One share's part in its GPU's memory."""

    name: str
    report: ShareReport
    qos: QosName = "medium"
    booked: int = 0
    excess: int = 0
    """What NVML shows beyond its ledger."""
    requested_at: int = 0
    """When it was last asked to be suspended."""
    idle_for: int = 0
    """By NVML too."""
    suspend_after: int | None = None
    """None: it is suspended only by hand."""
    by_hand: SuspendAction | None = None
    obstacle: str | None = None
    container_spare: int | None = None
    """Under its containers' memory limits. None: they have none."""

    @property
    def size(self) -> int:
        """What suspending it would free."""
        return self.report.resident and self.report.resident + self.excess

    @property
    def served_at(self) -> int:
        """Of its largest process, since a small one can come and go without a turn."""
        running = (each for each in self.report.processes if each.state is ProcessState.RUNNING)
        return max(((each.memory, each.served_at) for each in running), default=(0, 0))[1]

    def is_leaving(self, now: int) -> bool:
        unheeded = any(
            it.state is ProcessState.RUNNING and it.heeded < self.requested_at for it in self.report.processes
        )
        return self.report.has(ProcessState.SUSPENDING) or (unheeded and now < self.requested_at + _HEEDED_WITHIN)


@dataclass(frozen=True)
class HostMemory:
    available: int
    total: int
    has_pressure: bool = False
    """By kubelet's word."""

    @property
    def spare(self) -> int:
        return 0 if self.has_pressure else self.available - int(_NODE_HEADROOM * self.total)

    @property
    def is_short(self) -> bool:
        return self.has_pressure or self.available < _NODE_HEADROOM / 2 * self.total


@dataclass(frozen=True)
class GpuMemory:
    shares: Sequence[SharedMemory]
    free: int
    margin: int
    turn: int
    is_oversold: bool


@dataclass
class TurnPlan:
    requests: dict[str, SuspendAction] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)
    """They leave free memory to others for now."""
    refused: set[str] = field(default_factory=set)
    """Their allocations fail, since no room will be made for them."""
    obstacles: dict[str, str] = field(default_factory=dict)
    """Why each cannot be suspended."""


def host_memory_for(size: int) -> int:
    """What must fit under a container's memory limit before that much of its GPU memory is moved there."""
    return size * 11 // 10 + _CONTAINER_HEADROOM


def leaving_bytes(shares: Sequence[SharedMemory], now: int) -> int:
    """What is on its way to the host."""
    return sum(each.size for each in shares if each.is_leaving(now))


def plan_turns(gpu: GpuMemory, host: HostMemory, now: int) -> TurnPlan:
    """What is on its way to the host from any GPU must not be among `host.available`."""
    plan = TurnPlan()
    for share in gpu.shares:
        if obstacle := share.obstacle or (None if share.is_leaving(now) else _why_no_room(share, gpu, host)):
            plan.obstacles[share.name] = obstacle
    is_changing = any(each.is_leaving(now) or each.report.has(ProcessState.RESUMING) for each in gpu.shares)
    _serve_waiters(gpu, host, now, plan, is_changing=is_changing)
    spare = host.spare - sum(each.size for each in gpu.shares if each.name in plan.requests)
    for share in (each for each in gpu.shares if each.name not in plan.requests):
        is_alone = not (is_changing or plan.requests)
        may_go = share.size and share.size <= spare and share.name not in plan.obstacles
        if share.by_hand == "Resume" or (is_alone and _must_give_back_host_memory(share, host)):
            plan.requests[share.name] = "Resume"
        elif may_go and (share.by_hand or (is_alone and _is_overdue(share, now))):
            plan.requests[share.name] = share.by_hand or "SuspendIfIdle"
            spare -= share.size
    return plan


def _why_no_room(share: SharedMemory, gpu: GpuMemory, host: HostMemory) -> str | None:
    if not share.size:
        return None
    if share.container_spare is not None and share.container_spare < host_memory_for(share.size):
        return OVER_MEMORY_LIMIT
    if share.size > host.spare:
        return NO_HOST_MEMORY
    is_too_full = share.booked and not gpu.is_oversold and share.size + gpu.margin > share.booked
    return TOO_FULL if is_too_full else None


def _is_overdue(share: SharedMemory, now: int) -> bool:
    idle_for = min(share.idle_for, now - share.report.called_at)
    return bool(share.suspend_after and idle_for >= share.suspend_after and not share.report.waiting_since)


def _must_give_back_host_memory(share: SharedMemory, host: HostMemory) -> bool:
    """A process's other memory can grow while it is suspended."""
    is_short = host.is_short or (share.container_spare is not None and share.container_spare < _CONTAINER_HEADROOM // 2)
    return is_short and share.report.has(ProcessState.SUSPENDED) and not share.report.waiting_since


def _serve_waiters(gpu: GpuMemory, host: HostMemory, now: int, plan: TurnPlan, *, is_changing: bool) -> None:
    quiet = min(_QUIET, gpu.turn)

    def is_idle(share: SharedMemory) -> bool:
        return now - share.report.called_at >= quiet

    def order(share: SharedMemory) -> tuple[bool, int, int]:
        since = share.report.called_at if is_idle(share) else share.served_at
        return not is_idle(share), QOS_LEVELS.index(share.qos), since

    staying = (each for each in gpu.shares if each.size and not each.is_leaving(now))
    candidates = sorted((it for it in staying if it.suspend_after and it.name not in plan.obstacles), key=order)
    waiters = sorted((it for it in gpu.shares if it.report.waiting_since), key=lambda it: it.report.waiting_since)
    free = gpu.free + leaving_bytes(gpu.shares, now)
    is_making_room = False
    is_giving_room = False
    for waiter in waiters:
        wanted = waiter.report.wanted
        others = [each for each in candidates if each is not waiter]
        if _grows_past_its_request(waiter):
            plan.refused.add(waiter.name)
        elif wanted <= free:
            free -= wanted
            is_giving_room = True
        elif is_making_room or is_giving_room:
            plan.held.add(waiter.name)
        elif victims := _fewest(others, wanted - free, host.spare):
            is_making_room = True
            free = min(free, free + sum(each.size for each in victims) - wanted)
            plan.held.update(each.name for each in victims)
            if not is_changing and all(is_idle(each) or now - each.served_at >= gpu.turn for each in victims):
                plan.requests |= {each.name: "SuspendIfIdle" if is_idle(each) else "Suspend" for each in victims}
        elif not is_changing:
            plan.refused.add(waiter.name)
    if is_making_room or is_giving_room:
        gone = (each for each in gpu.shares if each.is_leaving(now) or each.report.has(ProcessState.SUSPENDED))
        plan.held.update(each.name for each in gone if not each.report.waiting_since)


def _grows_past_its_request(share: SharedMemory) -> bool:
    growth = sum(each.growth for each in share.report.processes)
    return bool(growth) and growth + sum(each.memory for each in share.report.processes) > share.booked


def _fewest(candidates: Sequence[SharedMemory], needed: int, spare: int) -> list[SharedMemory]:
    """The first of them that free enough, without those that it does not take. Empty if all are too little."""
    chosen: list[SharedMemory] = []
    for candidate in candidates:
        chosen.append(candidate)
        surplus = sum(each.size for each in chosen) - needed
        if surplus >= 0:
            for each in chosen[-2::-1]:
                if each.size <= surplus:
                    surplus -= each.size
                    chosen.remove(each)
            if surplus + needed <= spare:
                return chosen
    return []
