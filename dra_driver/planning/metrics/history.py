"""Adding what the nodes observe to the history of use, and keeping that small."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from dra_driver.model.api.device import Amounts, DeviceStatus, Tenancy
from dra_driver.model.api.history import (
    DAY,
    EDGES,
    KEPT_DAYS,
    PROFILE_KIND,
    BookedSize,
    Day,
    Subject,
    WorkloadHistory,
    shared,
)
from dra_driver.model.api.usage import Observation, Reading
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.kube.pod import Pod

History = Mapping[Subject, WorkloadHistory]

_BRIEF_SECONDS = 3600
_PROFILE_KEYS = (f"{API_GROUP}/profile", "tensor-fusion.ai/workload-profile")
_OVERRIDES = re.compile(rf"{re.escape(API_GROUP)}/(memory|compute|tflops|mig)|tensor-fusion\.ai/.*-(request|limit)")


def subjects_of(pod: Pod) -> dict[str, tuple[Subject, ...]]:
    """By claim. A pod that has amounts of its own says nothing about its profile."""
    named = [] if any(map(_OVERRIDES.fullmatch, pod.annotations)) else [*map(pod.annotations.get, _PROFILE_KEYS)]
    profiles = [Subject(pod.namespace, PROFILE_KIND, name.strip()[:253]) for name in named if name][:1]
    workload = partial(Subject, pod.namespace, *workload_of(pod))
    return {claim: (workload(entry), *profiles) for entry, claim in pod.claim_names.items()}


def workload_of(pod: Pod) -> tuple[str, str]:
    """Its kind and name, which outlast a rollout or a run. From the pod alone, since a node may not read its owners."""
    owner = pod.controller
    if not owner or owner.kind == PROFILE_KIND:
        return "Pod", pod.name
    stem, _, ending = owner.name.rpartition("-")
    if owner.kind == "ReplicaSet" and ending == pod.labels.get("pod-template-hash"):
        return "Deployment", stem[:253]
    # Its Jobs end in the minutes since 1970, which no date of this century looks like.
    if owner.kind == "Job" and re.fullmatch(r"(2[5-9]|[3-9][0-9])[0-9]{6}", ending):
        return "CronJob", stem[:253]
    return owner.kind[:253], owner.name[:253]


def observation_of(gpu: DeviceStatus, tenant: Tenancy, reading: Reading, subjects: Iterable[Subject]) -> Observation:
    def size(mib: int | None, percent: float | None) -> Amounts:
        tflops = percent and gpu.capacity.tflops and round(percent * gpu.capacity.tflops / 100, 1)
        return Amounts(memory_mib=mib, compute_percent=percent, tflops=tflops)

    booking = BookedSize(
        requests=size(tenant.memory_mib, tenant.compute_percent),
        limits=size(tenant.memory_limit_mib, tenant.compute_limit_percent),
        gpu=size(gpu.usable_mib, 100),
    )
    return Observation(
        memory_mib=reading.memory_mib,
        compute_percent=reading.compute_percent,
        subjects=tuple(sorted(subjects)),
        booking=booking,
    )


def observed(
    history: History, observations: Iterable[Observation], now: int, seconds: int
) -> Iterator[WorkloadHistory]:
    """The records that change. A tenant that holds no memory has not started, and teaches nothing."""
    by_subject = defaultdict(list)
    for each in observations:
        for subject in each.subjects:
            by_subject[subject].append(each)
    for subject, all_of_it in by_subject.items():
        days = history[subject].days if subject in history else {}
        if started := [each for each in all_of_it if each.memory_mib != 0]:
            days = days | {now // DAY: _with(days.get(now // DAY, Day()), started, seconds)}
        gpus = [each.booking.gpu for each in (*all_of_it, history.get(subject)) if each]
        most = {
            name: max(filter(None, (getattr(it, name) for it in gpus)), default=None) for name in Amounts.model_fields
        }
        booking = all_of_it[0].booking.model_copy(update={"gpu": Amounts(**most)})
        yield WorkloadHistory(subject=subject, seen=now, booking=shared(booking), days=days)


def _with(day: Day, observations: Sequence[Observation], seconds: int) -> Day:
    memory = [each.memory_mib for each in observations if each.memory_mib]
    busy = [(it.compute_percent, it.booking.gpu.tflops) for it in observations if it.compute_percent is not None]
    return Day(
        memory_seconds=day.memory_seconds + seconds * bool(memory),
        peak_mib=max([day.peak_mib, *memory]),
        compute_seconds=day.compute_seconds + seconds * bool(busy),
        percent=_counted(day.percent, (percent for percent, _ in busy), seconds),
        tflops=_counted(day.tflops, (percent * tflops / 100 for percent, tflops in busy if tflops), seconds),
    )


def _counted(buckets: Sequence[int], amounts: Iterable[float], seconds: int) -> tuple[int, ...]:
    counts = list(buckets)
    for place in (min(bisect_left(EDGES, amount), len(EDGES) - 1) for amount in amounts):
        counts += [0] * (place + 1 - len(counts))
        counts[place] += seconds
    return tuple(counts)


def merged(ours: History, theirs: Iterable[WorkloadHistory]) -> dict[Subject, WorkloadHistory]:
    """Replicas of the controller watch the same pods. So of each day, the one that saw more of it counts."""
    result = dict(ours)
    for other in theirs:
        own = result.get(other.subject, other)
        days = own.days | other.days
        for number in own.days.keys() & other.days.keys():
            both = own.days[number], other.days[number]
            fuller = max(both, key=lambda day: day.memory_seconds + day.compute_seconds)
            days[number] = replace(fuller, peak_mib=max(day.peak_mib for day in both))
        result[other.subject] = replace(max(own, other, key=lambda each: each.seen), days=days)
    return result


def pruned(history: History, now: int, most: int) -> dict[Subject, WorkloadHistory]:
    """The namespaces take turns, so that none can crowd out another. Each keeps its brief workloads last."""
    turns = defaultdict[str, int](int)
    ranked = []
    for record in sorted(history.values(), key=_worth):
        if record.seen > now - KEPT_DAYS * DAY:
            days = record.within(KEPT_DAYS * DAY, now)
            turns[record.subject.namespace] += 1
            kept = record if len(days) == len(record.days) else replace(record, days=days)
            ranked.append((turns[record.subject.namespace], kept))
    return {record.subject: record for _, record in sorted(ranked, key=lambda each: each[0])[:most]}


def _worth(record: WorkloadHistory) -> tuple[bool, int, int, Subject]:
    seconds = sum(day.memory_seconds for day in record.days.values())
    is_brief = record.subject.kind != PROFILE_KIND and seconds < _BRIEF_SECONDS
    return is_brief, -(record.seen // DAY), -seconds, record.subject
