"""How much of each quota is booked, and how much is about to be."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dra_driver.model.api.teams.admission import admission_of
from dra_driver.model.kube.claim import EXTENDED
from dra_driver.planning.queueing.quotas import Charge
from dra_driver.planning.queueing.state import ClaimKey, QueueState, claim_key


@dataclass
class QuotaUsage:
    state: QueueState
    used: Charge
    """By the claims that are allocated."""
    expected: Charge
    """That, and what the admitted pods will most likely get."""
    held: Charge
    """That, and the most that the webhook would let them get. No admission takes this past a limit."""
    held_by_claim: dict[ClaimKey, Charge]

    @classmethod
    def of(cls, state: QueueState) -> "QuotaUsage":
        used = state.used()
        usage = cls(state, used, used.copy(), used.copy(), {})
        for key, charge in (*admitted_charges(state).items(), *state.lingering.items()):
            if not state.is_allocated(key):
                usage.hold(key, charge)
        return usage

    def copy(self) -> "QuotaUsage":
        return replace(self, expected=self.expected.copy(), held=self.held.copy(), held_by_claim={**self.held_by_claim})

    def hold(self, key: ClaimKey, charge: Charge) -> None:
        more = charge - self.held_by_claim.get(key, Counter())
        self.held.update(more)
        self.held_by_claim[key] = self.held_by_claim.get(key, Counter()) + more

    def grant(self, charges: Mapping[ClaimKey, tuple[Charge, Charge]]) -> dict[ClaimKey, Charge] | None:
        """Each claim gets what is expected for it, and as much of the most that it could need as the limits leave.

        None if that must wait for other admissions to be allocated. The room is kept for it all the same.
        """
        teams = self.state.teams
        more = sum((it - self.held_by_claim.get(key, Counter()) for key, (it, _) in charges.items()), Counter[str]())
        must_wait = teams.exceeded(more, self.held)
        for key, (expected, _) in charges.items():
            self.hold(key, expected)
        if must_wait:
            return None
        for key, (_, most) in charges.items():
            own = self.held_by_claim[key]
            left = {entry: teams.limits[entry] - self.held[entry] for entry in most if entry in teams.limits}
            self.hold(key, Counter({entry: min(it, own[entry] + left.get(entry, it)) for entry, it in most.items()}))
        return {key: self.held_by_claim[key] for key in charges}


def admitted_charges(state: QueueState) -> dict[ClaimKey, Charge]:
    """Of the claims that are not seen to be allocated. A pod can be seen on its node before its claim is."""
    found: dict[ClaimKey, Charge] = {}
    for pod in state.snapshot.awaiting_allocation:
        admission = admission_of(pod)
        for name, charge in admission.charges.items() if admission else ():
            key = claim_key(pod, name)
            is_of_a_device_plugin = name == EXTENDED and pod.node_name and EXTENDED not in pod.claim_names
            if not (state.is_allocated(key) or is_of_a_device_plugin):
                found[key] = found.get(key, Counter()) | Counter(charge)
    return found
