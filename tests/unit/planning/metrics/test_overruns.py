"""Whose memory NVML's figures are, and who is believed about it."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.api.device import Tenancy
from dra_driver.model.api.usage import GpuUsage, Overrun, Process, Sample, TenantUsage
from dra_driver.model.kube.pod import Pod, PodResourceClaim
from dra_driver.model.state.record import DeviceRef, PreparedDevice, ShareBounds
from dra_driver.node.limits.overruns import OverrunDetector
from dra_driver.planning.metrics.attribution import DeviceTenant, GpuTenants, ProcessMemory, attribute, tenants_of
from dra_driver.planning.metrics.overruns import is_nodes_own, measurements, overruns
from dra_driver.planning.status.tenancies import recorded_tenancies
from tests.support.admission import admitted, idle_view, result
from tests.support.clock import FakeClock

MIB = 1 << 20
LIMIT = 4096


def tenant(name, *pods, limit=LIMIT):
    fields = {"namespace": "n", "claim": name, "claim_uid": name, "device": "gpu-0", "mode": "Share"}
    tenancy = Tenancy(**fields, memory_mib=LIMIT, compute_percent=0, pods=pods)
    bounds = ShareBounds(memory_mib=limit, context_mib=0, compute_request=0, qos="medium")
    use = PreparedDevice(device="gpu-0", ref=DeviceRef(gpu="GPU-0"), bounds=bounds)
    return DeviceTenant(tenancy, use, None, f"{name}-gpu-0", {pod: pod for pod in pods})


def shares(letters):
    return frozenset(f"{letter}-gpu-0" for letter in letters)


TENANTS = GpuTenants(
    "GPU-0", [tenant("a", "one", "mixed"), tenant("b", "two"), tenant("c", "two"), tenant("u", "mixed", limit=None)]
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
    memory = TENANTS.memory_of([Process(pod, instance, MIB, None)], lambda _: shares(mounted))
    assert [each.shares for each in memory] == ([shares(charged)] if charged else [])


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.integers(0, LIMIT), min_size=1), max_size=6))
def test_shares_that_keep_to_their_limits_never_overrun_however_processes_spread_over_them(wishes):
    left, memory = dict.fromkeys("abc", LIMIT), []
    for wish in wishes:
        taken = {name: min(mib, left[name]) for name, mib in wish.items()}
        left |= {name: left[name] - mib for name, mib in taken.items()}
        memory.append(ProcessMemory(shares(taken), sum(taken.values()) * MIB, "one"))
    assert overruns(TENANTS, memory) == {}
    assert all(each.bytes <= (LIMIT - left[name[0]]) * MIB for name, each in measurements(memory).items())


def test_shares_that_cannot_be_told_apart_overrun_together():
    memory = [ProcessMemory(shares("bc"), 6000 * MIB, "two"), ProcessMemory(shares("b"), 3192 * MIB, "one")]
    overrun = Overrun(memory_mib=1000, namespace="n", pod="two", pod_uid="two")
    assert overruns(TENANTS, memory) == dict.fromkeys(shares("bc"), overrun)


def test_only_an_overrun_that_lasts_is_told_and_only_once():
    told, clock = [], FakeClock()
    watch = OverrunDetector(
        SimpleNamespace(poll_seconds=10), SimpleNamespace(report_to_pods=lambda *it: told.append(it)), clock
    )
    usage = GpuUsage(tenants={f"{name}/gpu-0": TenantUsage() for name in "abc"})

    def is_marked(mib):
        clock.advance(10)
        sample = Sample(processes=mib and (Process("one", None, mib * MIB, None),))
        return bool(watch.mark(usage, TENANTS, sample, {}, None).overruns)

    assert not any(map(is_marked, [5000, 5000, 5000, 4200, 5000, 5000, 5000, None, 5000, 5000, 5000]))
    assert [is_marked(5000), is_marked(6000), is_marked(4096), len(told)] == [True, True, False, 1]
    stuck = Sample(processes=(Process("one", None, 5000 * MIB, None),))
    for _ in range(2):
        clock.advance(1000)
        assert not watch.mark(usage, TENANTS, stuck, {}, None).overruns


def test_a_node_can_have_only_its_own_pods_with_claims_evicted():
    overrun = Overrun(memory_mib=1, namespace="n", pod="p", pod_uid="u")
    pod = Pod("u", "n", "p", node_name="a", claims=(PodResourceClaim("gpu", "c", None),))
    assert is_nodes_own(pod, overrun, "a")
    assert not is_nodes_own(pod, overrun, "b")
    assert not is_nodes_own(pod._replace(claims=()), overrun, "a")
    assert not is_nodes_own(pod._replace(uid="later"), overrun, "a")


def test_usage_and_overruns_put_a_process_down_to_the_same_share():
    view = admitted(idle_view("h100", share={"slots": 4}), "a", [result(f"gpu-0-slot-{n}-of-4") for n in (0, 1)])
    view = admitted(view, "b", [result("gpu-0-slot-2-of-4")])
    pods = {("team", "a"): ["first"], ("team", "b"): ["second"]}
    gpu = tenants_of(view, recorded_tenancies(view, pods), {("team", "first"): "1", ("team", "second"): "2"})
    processes = (Process("1", None, 5 * MIB, None), Process("2", None, 7 * MIB, None))
    measured = measurements(gpu.memory_of(processes, lambda _: set()))
    assert {name: each.bytes for name, each in measured.items()} == {
        "a-gpu-0-slot-0-of-4": 5 * MIB,
        "b-gpu-0-slot-2-of-4": 7 * MIB,
    }
    # The first pod's two slots are one share, and its process counts for neither slot by itself.
    usage = attribute(gpu, Sample(processes=processes), {})
    assert [each.memory_mib for each in usage.tenants.values()] == [None, None, 7]
