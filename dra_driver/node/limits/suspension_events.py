"""Telling pods what suspending does to them. Tenants that take turns are told only now and then."""

from collections.abc import Sequence

from dra_driver.kube.events import REMINDER_SECONDS, NodeEvents
from dra_driver.model.api.usage import LOST, SUSPENDED, WAITING
from dra_driver.model.state.tenant import ShareReport
from dra_driver.planning.idle.reports import suspension_of
from dra_driver.planning.idle.shares import RecordedShare
from dra_driver.system.clock import Clock

_NOTABLE_WAIT_SECONDS = 2


class SuspensionEvents:
    def __init__(self, events: NodeEvents, clock: Clock) -> None:
        self._events = events
        self._clock = clock
        self._told_at: dict[str, dict[tuple[str, str], float]] = {}
        """By GPU, and by share and state."""

    def tell(self, uuid: str, shares: Sequence[tuple[RecordedShare, ShareReport]]) -> None:
        now = self._clock.monotonic()
        lately = {key: at for key, at in self._told_at.get(uuid, {}).items() if now < at + REMINDER_SECONDS}
        self._told_at[uuid] = lately
        for share, report in shares:
            found = suspension_of(report, self._clock.monotonic_ns(), None, None)
            is_notable = found.state != WAITING or found.waiting_seconds >= _NOTABLE_WAIT_SECONDS
            if is_notable and (share.name, found.state) not in lately:
                lately[share.name, found.state] = now
                self._tell(share, found.state, found.freed_mib)

    def _tell(self, share: RecordedShare, state: str, freed_mib: int) -> None:
        subject = f"claim {share.claim[1]} on {share.use.device}"
        everyone = frozenset[str]()
        if state == SUSPENDED:
            message = f"{subject} is suspended, which frees {freed_mib}Mi; its next CUDA call resumes it"
            self._events.report_to_pods("GPUSuspended", message, share.claim, everyone, warning=False)
        elif state == WAITING:
            message = f"{subject} waits for GPU memory that its neighbours hold; kubectl gpu why says for how long"
            self._events.report_to_pods("GPUWaitingForMemory", message, share.claim, everyone)
        elif state == LOST:
            message = f"CUDA could not suspend or resume a process of {subject}, whose calls now fail; restart it"
            self._events.report_to_pods("GPUResumeFailed", message, share.claim, everyone)
