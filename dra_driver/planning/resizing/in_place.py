"""The limits of running shares, in pools with resizePolicy: InPlace. What a claim has booked never changes."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import NamedTuple

from dra_driver.model.api.device import ClaimLimits
from dra_driver.model.api.gpu_request import Amount
from dra_driver.model.api.pool import Burst
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.share_config import QOS_LEVELS
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.plan import MaintenancePlan
from dra_driver.planning.maintenance.state import ClaimOnGpu, GpuDevice, MaintenanceState
from dra_driver.planning.queueing.bookings import PERCENT, BookedDevice
from dra_driver.planning.queueing.quotas import Charge
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.translation.dialects.asked_limits import ANNOTATIONS, AskedLimits, asked_limits
from dra_driver.planning.translation.mutation import RECORD, first_limits_of
from dra_driver.planning.translation.reader import PodReader

_REASON = "GPUResizeLimited"
_SETTINGS = TranslationSettings()
_NONE = ClaimLimits()


def kept_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    """As few of a running pod's as resizing needs."""
    kept = {key: value[:256] for key, value in annotations.items() if ANNOTATIONS.fullmatch(key)}
    first = first_limits_of(annotations) if kept else {}
    return kept if first == {} else kept | {RECORD: json.dumps({"limits": first})}


class _Share(NamedTuple):
    gpu: GpuDevice
    size: ClaimOnGpu
    claim: ResourceClaim
    pods: Sequence[Pod]


@dataclass
class InPlaceResizer:
    """For one pass."""

    state: MaintenanceState
    plan: MaintenancePlan
    teams: Teams
    find_profile: Callable[[str, str], ProfileSpec | None]
    """By namespace and name."""

    def __post_init__(self) -> None:
        self._asked: dict[object, AskedLimits] = {}

    def plan_all(self) -> None:
        """Where a quota is short, the raises that are in force come first, and then those of the older pods."""
        shares = list(self._shares())
        shares.sort(key=lambda it: (it.claim.uid not in it.gpu.spec.limits, min(pod.created for pod in it.pods)))
        for share in shares:
            limits = self._limits(share, [self._changes_of(each) or _in_force(share) for each in share.pods])
            self.plan.set_limits(share.gpu, share.claim.uid, None if limits == _NONE else limits)

    def _shares(self) -> Iterator[_Share]:
        """It also drops the limits of claims that have gone, and of pools that no longer resize."""
        holders = self.state.holders
        for gpu in self.state.gpus:
            is_on = self.state.spec_of(gpu.pool).resize_policy == "InPlace"
            claims = {it.uid: it for it in holders.claims_on(gpu.node, gpu.name)} if is_on else {}
            for uid in gpu.spec.limits.keys() - claims.keys():
                self.plan.set_limits(gpu, uid, None)
            for size in (each for each in gpu.claims if each.is_share and each.uid in claims):
                if pods := holders.pods_of([claims[size.uid]]):
                    yield _Share(gpu, size, claims[size.uid], pods)

    def _changes_of(self, pod: Pod) -> AskedLimits | None:
        """What it names now, and did not when it was made. None if that cannot be read."""
        key = pod.namespace, *pod.annotations.items(), pod.labels.get("tensor-fusion.ai/enabled")
        if key not in self._asked:
            metadata = {"annotations": dict(pod.annotations), "labels": dict(pod.labels)}
            manifest = {"metadata": metadata, "spec": {"containers": [{}]}}
            try:
                asked = asked_limits(PodReader(manifest, _SETTINGS, partial(self.find_profile, pod.namespace)))
            except InvalidError as error:
                self.plan.warn(pod, _REASON, f"the pod's GPU limits stay as they are: {error}")
                return None
            first = first_limits_of(pod.annotations)
            unchanged = (name for name, text in asked.spelt.items() if first is None or first.get(name) == text)
            self._asked[key] = asked._replace(**dict.fromkeys(unchanged))
        return self._asked[key]

    def _limits(self, share: _Share, asked: Sequence[AskedLimits]) -> ClaimLimits:
        """Where several pods have the claim, the highest that any of them names."""
        size = share.size
        burst = self.state.spec_of(share.gpu.pool).share.burst
        notes: list[str] = []
        memory = max((_mib(each.memory, size) for each in asked if each.memory), default=0)
        compute = max((_percent(each.compute, share.gpu) for each in asked if each.compute), default=0)
        qos = max((each.qos for each in asked if each.qos), key=QOS_LEVELS.index, default=None)
        if memory:
            memory = self._within_quota(share, "memory", _memory_within_pool(memory, size, burst, notes), notes)
        if compute:
            compute = self._within_quota(share, "compute", _compute_within_pool(compute, size, burst, notes), notes)
        if qos and QOS_LEVELS.index(qos) > QOS_LEVELS.index(burst.max_qos):
            qos = burst.max_qos
            notes.append(f"its QoS is {qos}, the most that its pool's share.burst.maxQos allows")
        for pod in share.pods if notes else ():
            self.plan.warn(pod, _REASON, f"claim {share.claim.name} is not resized as asked: {', and '.join(notes)}")
        return ClaimLimits(memory_limit_mib=memory or None, compute_limit_percent=compute or None, qos=qos)

    def _within_quota(self, share: _Share, resource: str, limit: int, notes: list[str]) -> int:
        """A limit that is raised beyond the booking and the first limit counts as if that much more were booked."""
        size = share.size
        is_memory = resource == "memory"
        unit = 1 if is_memory else PERCENT
        free_of_charge = max(size.memory_mib, size.memory_limit_mib) if is_memory else size.most_compute
        extra = (limit - free_of_charge) * unit
        if extra <= 0 or not self.teams.has_quota(share.claim.namespace):
            return limit

        def charge(amount: int) -> Charge:
            booking = BookedDevice(share.gpu.pool or "", amount * is_memory, amount * (not is_memory), gpus=0)
            return self.teams.charge(share.claim.namespace, [booking], share.pods)

        rooms = {it: self.teams.limits[it] - self._used[it] for it in charge(extra) if it in self.teams.limits}
        granted = max(0, min([extra, *rooms.values()])) // unit
        self._used.update(charge(granted * unit))
        if granted * unit < extra:
            quota = self.teams.entries[min(rooms, key=rooms.__getitem__)][0]
            notes.append(f"{quota} has no room for a {resource} limit of {limit}{'Mi' if is_memory else '%'}")
        return free_of_charge + granted

    @cached_property
    def _used(self) -> Charge:
        used = Counter[str]()
        snapshot = self.state.snapshot
        for claim in (each for each in snapshot.claims if self.teams.has_quota(each.namespace)):
            bookings = self.teams.bookings(claim.held(snapshot.driver))
            used.update(self.teams.charge(claim.namespace, bookings, self.state.holders.pods_of([claim])))
        return used


def _in_force(share: _Share) -> AskedLimits:
    """They too must still fit the pool and the quota."""
    limits = share.gpu.spec.limits.get(share.claim.uid, _NONE)
    memory = Amount(Fraction(limits.memory_limit_mib), "Mi") if limits.memory_limit_mib else None
    compute = Amount(Fraction(limits.compute_limit_percent), "%") if limits.compute_limit_percent else None
    return AskedLimits(memory, compute, limits.qos)


def _mib(amount: Amount, size: ClaimOnGpu) -> int:
    return int(amount.value) if amount.unit == "Mi" else max(1, math.floor(amount.value * size.device_mib / 100))


def _percent(amount: Amount, gpu: GpuDevice) -> int:
    """0 for TFLOPS of a GPU whose own are unknown."""
    percent = amount.value if amount.unit == "%" else gpu.tflops and amount.value * 100 / gpu.tflops
    return min(100, math.ceil(percent or 0))


def _memory_within_pool(mib: int, size: ClaimOnGpu, burst: Burst, notes: list[str]) -> int:
    """0 if it cannot be changed."""
    if not size.memory_limit_mib:
        notes.append("its memory has no limit to change")
        return 0
    most = max(size.memory_limit_mib, size.memory_mib * burst.memory // 100 or mib)
    cause = "its pool's share.burst.memory allows"
    if size.is_under_mps:
        most = size.memory_limit_mib
        cause = "MPS was given"
    if mib > most:
        notes.append(f"its memory limit is {most}Mi, the most that {cause}")
    return min(mib, most, size.device_mib)


def _compute_within_pool(percent: int, size: ClaimOnGpu, burst: Burst, notes: list[str]) -> int:
    """0 if it cannot be changed."""
    if not size.compute_limit or size.is_partition:
        notes.append("its compute has a limit only with compute in its pool's share.enforce, and without MPS or MIG")
        return 0
    most = max(size.most_compute, size.compute * (burst.compute or 0) // 100 or percent)
    if percent > most:
        notes.append(f"its compute limit is {most}%, the most that its pool's share.burst.compute allows")
    return min(percent, most)
