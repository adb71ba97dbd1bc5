"""The history of use, the advice from it, and profiles that take that advice."""

import gzip
from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.api.device import Amounts
from dra_driver.model.api.history import DAY, BookedSize, Subject, packed, unpacked
from dra_driver.model.api.profile import ProfileResources, ProfileSpec
from dra_driver.model.api.rightsizing import Recipe, parse_period
from dra_driver.model.api.usage import Observation
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.kube.pod import OwnerReference, Pod, PodResourceClaim
from dra_driver.planning.metrics.history import merged, observed, pruned, subjects_of
from dra_driver.planning.metrics.rightsizing import advice_for, for_limits, profile_status, resized, use_of

NOW = 20_000 * DAY + 100
WEB = Subject("team", "Deployment", "web", "gpu")
H100 = BookedSize(gpu=Amounts(memory_mib=81559, compute_percent=100, tflops=989))
ON = {"enable": True}


def seen(mib, percent, subject=WEB, booking=H100):
    return Observation(memory_mib=mib, compute_percent=percent, subjects=(subject,), booking=booking)


def history_of(*rounds, now=NOW, seconds=DAY, history=None):
    history = dict(history or {})
    for observations in rounds:
        history |= {each.subject: each for each in observed(history, observations, now, seconds)}
    return history


@given(st.lists(st.tuples(st.integers(1, 81559), st.integers(0, 100)), min_size=1), st.integers(50, 100))
def test_advice_covers_the_peak_and_the_percentile_and_little_more(readings, percentile):
    record, recipe = history_of(*([seen(*each)] for each in readings))[WEB], Recipe(Fraction(percentile))
    exact = sorted(percent for _, percent in readings)[ceil(len(readings) * Fraction(percentile, 100)) - 1]
    used, advice = use_of(record, recipe, NOW), advice_for(record, recipe, NOW)
    assert used.memory_mib == max(mib for mib, _ in readings)
    assert exact <= used.compute_percent <= exact * 1.05
    assert min(81559, used.memory_mib * 1.15 - 1e-6) <= advice.memory_mib <= 81559
    assert max(1, exact) <= advice.compute_percent <= 100
    assert exact * 989 / 100 <= advice.tflops <= 989


@pytest.mark.parametrize(
    ("observations", "seconds", "known"),
    [
        ([seen(1000, 10)], DAY, ["memoryMiB", "computePercent", "tflops"]),
        ([seen(1000, 10)], DAY - 1, []),
        ([seen(1000, 10)] * 100, DAY // 2, []),
        ([seen(0, 0)], DAY, []),
        ([seen(1000, None)], DAY, ["memoryMiB"]),
        ([seen(1000, 10), seen(1000, 90, booking=BookedSize())], DAY, ["memoryMiB", "computePercent"]),
    ],
)
def test_too_little_history_gives_no_advice(observations, seconds, known):
    assert list(advice_for(history_of(observations, seconds=seconds)[WEB], Recipe(), NOW).as_json()) == known


def test_old_days_are_left_out_and_then_forgotten():
    history = history_of([seen(1000, 1)], history=history_of([seen(9000, 1)], now=NOW - 3 * DAY))
    assert [use_of(history[WEB], Recipe(period=days * DAY), NOW).memory_mib for days in (2, 3)] == [1000, 9000]
    assert list(pruned(history, NOW + 5 * DAY, 9)[WEB].days) == [NOW // DAY]
    assert pruned(history, NOW + 7 * DAY, 9) == {}


def test_no_namespace_crowds_out_another():
    crowd = [seen(1, 1, Subject("crowd", "Pod", str(number))) for number in range(50)]
    history = history_of(crowd, crowd, history=history_of([seen(1, 1)], now=NOW - DAY))
    assert (len(kept := pruned(history, NOW, 5)), WEB in kept) == (5, True)


def test_replicas_do_not_count_a_day_twice_or_lose_a_peak():
    longer, shorter = history_of([seen(1000, 1)], seconds=60), history_of([seen(2000, 1)], seconds=30)
    both = merged(longer, shorter.values())
    assert both == merged(shorter, longer.values()) == merged(both, unpacked(packed(both.values())))
    assert [(day.memory_seconds, day.peak_mib) for day in both[WEB].days.values()] == [(60, 2000)]


def test_the_first_stored_format_opens():
    line = (
        b'{"subject":["team","Deployment","web","gpu"],"seen":1728000100,"booking":{"gpu":{"tflops":100}},"days":'
        b'{"20000":{"memorySeconds":86400,"peakMiB":900,"computeSeconds":86400,"percent":[0,0,9],"tflops":[0,0,9]}}}'
    )
    (record,) = unpacked(gzip.compress(line))
    assert (record.subject, use_of(record, Recipe(), NOW)) == (
        WEB,
        Amounts(memory_mib=900, compute_percent=2, tflops=2),
    )


@pytest.mark.parametrize(
    ("owner", "annotations", "expected"),
    [
        (("ReplicaSet", "web-5d8f"), {}, ["Deployment/web"]),
        (("ReplicaSet", "web-1"), {}, ["ReplicaSet/web-1"]),
        (("Job", "nightly-29970720"), {}, ["CronJob/nightly"]),
        (("Job", "run-20261226"), {}, ["Job/run-20261226"]),
        (None, {"gpu.dra-driver.dev/profile": "small"}, ["Pod/p", "WorkloadProfile/small"]),
        (None, {"gpu.dra-driver.dev/profile": "small", "gpu.dra-driver.dev/memory": "1Gi"}, ["Pod/p"]),
    ],
)
def test_a_pod_adds_to_the_history_of_its_workload_and_profile(owner, annotations, expected):
    controller = owner and OwnerReference(*owner, uid="o")
    pod = Pod("u", "n", "p", labels={"pod-template-hash": "5d8f"}, annotations=annotations, controller=controller)
    found = subjects_of(pod._replace(claims=(PodResourceClaim("gpu", "c", None),)))
    assert [f"{each.kind}/{each.name}" for each in found["c"]] == expected


SIZES = st.lists(st.integers(1, 50), min_size=2, max_size=2).map(sorted)


@given(SIZES, SIZES, SIZES, st.sampled_from(["requests", "limits", "requests limits"]), st.booleans(), st.booleans())
def test_a_resized_profile_is_valid_and_sets_only_what_it_may(written, bounds, advised, ends, sets_up, sets_top):
    def resources(amounts, ends="requests limits"):
        return {end: {"tflops": it} for end, it in zip(("requests", "limits"), amounts, strict=True) if end in ends}

    config = {"autoSetRequests": {"enable": sets_up}, "autoSetLimits": {"enable": sets_top}}
    config["bounds"] = {"min": {"tflops": bounds[0]}, "max": {"tflops": bounds[1]}}
    spec = decode(ProfileSpec, {"resources": resources(written, ends), "autoScalingConfig": config})
    old, new = spec.resources.compute, resized(spec, decode(ProfileResources, resources(advised))).resources.compute
    assert new.request.value <= new.limit.value
    for is_set, was, now, other in [
        (sets_up, old.request, new.request, new.limit),
        (sets_top, old.limit, new.limit, new.request),
    ]:
        # An end that is not set can hold the other outside the bounds.
        is_held = not (sets_up and sets_top) and now == other
        assert (bounds[0] <= now.value <= bounds[1] or is_held) if is_set else now == was


def test_without_bounds_a_profile_never_gets_more_than_its_limit():
    config = {"autoSetRequests": ON, "autoSetLimits": ON | {"targetResource": "vram"}}
    resources = {"requests": {"vram": "1Gi", "tflops": 5}, "limits": {"vram": "2Gi", "tflops": 50}}
    spec = decode(ProfileSpec, {"resources": resources, "autoScalingConfig": config})
    recommended = profile_status(spec, {}, history_of([seen(9000, 90)])[WEB], NOW)["recommended"]
    assert recommended == {"requests": {"vram": "2Gi", "tflops": "50"}, "limits": {"vram": "2Gi"}}


def test_a_change_to_its_resources_starts_a_profiles_history_afresh():
    def status(vram, stored, history, now):
        config = {"autoSetRequests": ON, "autoSetLimits": ON}
        spec = decode(ProfileSpec, {"resources": {"requests": {"vram": vram}}, "autoScalingConfig": config})
        return profile_status(spec, stored, history[WEB], now)

    history = history_of([seen(8000, 1)])
    changed = status("40Gi", status("10Gi", {}, history, NOW), history, NOW)
    assert "recommended" not in changed
    assert status("40Gi", changed, history, NOW) == changed
    later = history_of([seen(2000, 1)], now=NOW + DAY, history=history)
    assert status("40Gi", changed, later, NOW + DAY)["recommended"]["limits"] == {"vram": "2304Mi"}


def test_a_service_that_is_rarely_busy_keeps_its_limit():
    record = history_of([*[seen(1000, 0)] * 199, seen(1000, 100)])[WEB]
    assert [advice_for(record, it, NOW).compute_percent for it in (Recipe(), for_limits(Recipe()))] == [1, 100]


def test_a_spell_on_a_smaller_gpu_does_not_cap_the_advice():
    record = history_of([seen(40000, 1)], [seen(0, 0, booking=BookedSize(gpu=Amounts(memory_mib=23034)))])[WEB]
    assert advice_for(record, Recipe(), NOW).memory_mib == 46080


def test_brief_jobs_do_not_crowd_out_yesterdays_workload():
    jobs = [seen(1, 1, Subject("team", "Job", str(number))) for number in range(9)]
    assert WEB in pruned(history_of(jobs, seconds=30, history=history_of([seen(1, 1)], now=NOW - DAY)), NOW, 5)


@pytest.mark.parametrize(
    ("requests", "config", "said"),
    [
        ({}, {}, "no amount that it could set"),
        ({"vram": "50%"}, {}, "in percent"),
        ({"vram": "1Gi"}, {"bounds": {"min": {"vram": "2Gi"}}}, "raise bounds.max.vram"),
        ({"vram": "1Gi"}, {"bounds": {"max": {"compute": 5}}}, "the same measure"),
        ({"vram": "1Gi"}, {"minHistory": "8d"}, "must be from 1s to 7d"),
        ({"vram": "1Gi"}, {"autoSetLimits": ON | {"evaluationPeriod": "1h"}}, "shorter than minHistory"),
        ({"vram": "1Gi"}, {"autoSetLimits": {"extraBufferRatio": 15}}, "extraBufferRatio: must be from 0 to 2"),
        ({"vram": "1Gi"}, {"autoSetRequests": {"percentileForAutoRequests": "0.95"}}, "must be from 50 to 100"),
    ],
)
def test_a_profile_that_cannot_be_resized_says_why(requests, config, said):
    with pytest.raises(InvalidError, match=said):
        decode(
            ProfileSpec, {"resources": {"requests": requests}, "autoScalingConfig": {"autoSetRequests": ON} | config}
        )


@given(st.integers(0, 6), st.integers(0, 23), st.integers(1, 59))
def test_the_parts_of_a_period_add_up(days, hours, minutes):
    assert parse_period(f"{days}d{hours}h{minutes}m") == ((days * 24 + hours) * 60 + minutes) * 60
