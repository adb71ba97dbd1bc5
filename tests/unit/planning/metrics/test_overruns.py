"""Whose memory NVML's figures are, and who is believed about it."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.api.device import Tenancy
from dra_driver.model.api.usage import GpuUsage, Overrun, Process, Sample, TenantUsage
from dra_driver.node.limits.overruns import OverrunDetector
from dra_driver.planning.metrics.overruns import (
    GpuTenants,
    LimitedShare,
    ProcessMemory,
    is_nodes_own,
    measurements,
    overruns,
)

MIB = 1 << 20
LIMIT = 4096


def share(name):
    fields = {"namespace": "n", "claim": name, "claim_uid": name, "device": "gpu-0", "mode": "Share"}
    return LimitedShare(Tenancy(**fields, memory_mib=LIMIT, compute_percent=0), LIMIT)


HOLDERS = GpuTenants(
    "GPU-0",
    {"GPU-0"},
    {name: share(name) for name in "abc"},
    {("one", None): frozenset("a"), ("two", None): frozenset("bc"), ("mixed", None): frozenset(["a", "unlimited"])},
    {uid: uid for uid in ("one", "two", "mixed")},
)


@pytest.mark.parametrize(
    ("pod", "instance", "mounted", "charged"),
    [
        ("one", None, "b", "a"),
        ("two", None, "ab", "b"),
        ("two", None, "a", "bc"),
        ("one", 3, "a", None),
        ("mixed", None, "a", None),
        ("stranger", None, "a", None),
        (None, None, "a", None),
    ],
)
def test_a_process_is_charged_only_to_shares_of_its_pod_on_its_device(pod, instance, mounted, charged):
    loads = HOLDERS.loads([Process(pod, instance, MIB, None)], lambda _: set(mounted))
    assert [each.shares for each in loads] == ([frozenset(charged)] if charged else [])


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.integers(0, LIMIT), min_size=1), max_size=6))
def test_shares_that_keep_to_their_limits_never_overrun_however_processes_spread_over_them(wishes):
    left, loads = dict.fromkeys("abc", LIMIT), []
    for wish in wishes:
        taken = {name: min(mib, left[name]) for name, mib in wish.items()}
        left |= {name: left[name] - mib for name, mib in taken.items()}
        loads.append(ProcessMemory(frozenset(taken), sum(taken.values()) * MIB, "one"))
    assert overruns(HOLDERS, loads) == {}
    assert all(each.bytes <= (LIMIT - left[name]) * MIB for name, each in measurements(loads).items())


def test_shares_that_cannot_be_told_apart_overrun_together():
    loads = [ProcessMemory(frozenset("bc"), 6000 * MIB, "two"), ProcessMemory(frozenset("b"), 3192 * MIB, "one")]
    overrun = Overrun(memory_mib=1000, namespace="n", pod="two", pod_uid="two")
    assert overruns(HOLDERS, loads) == {"b": overrun, "c": overrun}


def test_only_an_overrun_that_lasts_is_told_and_only_once(monkeypatch):
    told, clock = [], SimpleNamespace(now=0)
    monkeypatch.setattr("dra_driver.node.limits.overruns.time", SimpleNamespace(monotonic=lambda: clock.now))
    watch = OverrunDetector(
        SimpleNamespace(poll_seconds=10), SimpleNamespace(report_to_pods=lambda *it: told.append(it))
    )
    usage = GpuUsage(tenants={f"{name}/gpu-0": TenantUsage() for name in "abc"})

    def is_marked(mib):
        clock.now += 10
        sample = Sample(processes=mib and (Process("one", None, mib * MIB, None),))
        return bool(watch.mark(usage, HOLDERS, sample, {}, None).overruns)

    assert not any(map(is_marked, [5000, 5000, 5000, 4200, 5000, 5000, 5000, None, 5000, 5000, 5000]))
    assert [is_marked(5000), is_marked(6000), is_marked(4096), len(told)] == [True, True, False, 1]
    stuck = Sample(processes=(Process("one", None, 5000 * MIB, None),))
    for clock.now in (1000, 2000):
        assert not watch.mark(usage, HOLDERS, stuck, {}, None).overruns


def test_a_node_can_have_only_its_own_pods_with_claims_evicted():
    overrun = Overrun(memory_mib=1, namespace="n", pod="p", pod_uid="u")
    claims = [{"name": "gpu", "resourceClaimName": "c"}]
    pod = {"metadata": {"name": "p", "uid": "u"}, "spec": {"nodeName": "a", "resourceClaims": claims}}
    assert is_nodes_own(pod, overrun, "a")
    assert not is_nodes_own(pod, overrun, "b")
    assert not is_nodes_own(pod | {"spec": {"nodeName": "a"}}, overrun, "a")
    assert not is_nodes_own(pod | {"metadata": {"name": "p", "uid": "later"}}, overrun, "a")
