"""A GPU's shares by its record, with what their pool and their pods say of suspending them."""

from collections.abc import Sequence
from dataclasses import dataclass

from dra_driver.model.api.maintenance.idle import IdleRule, rule_for
from dra_driver.model.api.share_config import DEFAULT_QOS, QosName
from dra_driver.model.api.usage import TenantUsage
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.record import GpuRecord, PreparedDevice, SuspendAction
from dra_driver.model.state.tenant import ShareReport
from dra_driver.planning.idle.gpus import SuspendingGpu
from dra_driver.planning.idle.idleness import NANOSECONDS
from dra_driver.planning.idle.obstacles import why_not, why_only_by_hand
from dra_driver.planning.idle.pods import NodePod, RunningContainer
from dra_driver.planning.idle.turns import SharedMemory
from dra_driver.planning.prepare.steps import limited_shares

_BY_HAND: dict[str, SuspendAction] = {"Suspend": "Suspend", "Resume": "Resume"}


@dataclass(frozen=True)
class RecordedShare:
    name: str
    claim: tuple[str, str]
    """Its namespace and name."""
    use: PreparedDevice
    qos: QosName
    booked_mib: int
    pods: Sequence[NodePod]
    rule: IdleRule
    usage: TenantUsage

    @property
    def annotation(self) -> str | None:
        """The last request by hand, unless it has been heeded."""
        last = max((each.request for each in self.pods), default="")
        return last if last and last != self.use.heeded_annotation else None

    @property
    def exemption(self) -> str | None:
        return why_only_by_hand(self.rule, self.qos, self.pods)

    @property
    def containers(self) -> list[RunningContainer]:
        return [each for pod in self.pods for each in pod.containers if each.claim == self.claim[1]]

    def with_report(self, report: ShareReport, obstacle: str | None) -> SharedMemory:
        """`obstacle` is its GPU's."""
        request = self.use.request
        return SharedMemory(
            self.name,
            report,
            self.qos,
            booked=self.booked_mib * MIB,
            excess=(self.usage.excess_mib or 0) * MIB,
            requested_at=request.made_at if request and request.action != "Resume" else 0,
            idle_for=(self.usage.idle_seconds or 0) * NANOSECONDS,
            suspend_after=None if self.exemption else (self.rule.suspend_after or 0) * NANOSECONDS,
            by_hand=_BY_HAND.get((self.annotation or "").rpartition("/")[2]),
            obstacle=obstacle or why_not(self.use, report, self.pods),
        )


def recorded_shares(gpu: SuspendingGpu, record: GpuRecord, pods: Sequence[NodePod]) -> list[RecordedShare]:
    """Those that have the limiter. `record` may be newer than the GPU's view."""
    shares = []
    for name, (uid, use) in limited_shares(record).items():
        prepared = record.claims[uid]
        qos = use.bounds.qos if use.bounds else DEFAULT_QOS
        share = RecordedShare(
            name,
            (prepared.namespace, prepared.name),
            use,
            qos,
            sum(each.booking.memory_mib for each in prepared.uses if each.booking and each.ref == use.ref),
            [each for each in pods if each.namespace == prepared.namespace and prepared.name in each.subjects],
            rule_for(gpu.spec.idle, qos),
            gpu.usage.tenants.get(f"{uid}/{use.device}") or TenantUsage(),
        )
        shares.append(share)
    return shares
