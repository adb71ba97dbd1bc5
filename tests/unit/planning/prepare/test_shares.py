"""What prepare makes of the scheduler's bookings."""

from dataclasses import replace

import pytest

from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import ComputeMode, TimeSlice
from dra_driver.model.state.record import Limits
from dra_driver.planning.prepare import steps
from dra_driver.planning.prepare.conflicts import OccupiedError
from tests.support.admission import admitted, idle_view, result, share
from tests.support.manifests import mps, time_slicing

POOLED = {"strategy": "MPS"}
OVERSOLD = {"oversubscription": {"memory": 200, "compute": 200}}
PARTITION = "gpu-0-mig-3g20gb-9-0"


def uses(view, uid="a"):
    return view.record.claims[uid].uses


def slots(*numbers, of=4):
    return [result(f"gpu-0-slot-{number}-of-{of}") for number in numbers]


@pytest.mark.parametrize(
    ("first", "second", "spec", "message"),
    [
        ([share(memory="30Gi")], [share(memory="9720Mi")], {}, None),
        (
            [share(memory="30Gi")],
            [share(memory="11Gi")],
            {},
            "books 11264Mi of memory, and other claims still hold 30720 of 40440",
        ),
        ([share(memory="1Gi", compute=60)], [share(memory="1Gi", compute=41)], {}, "books 41% of compute"),
        ([share(memory="1Gi")], [share(memory="1Gi")], {"maxTenants": 1}, "books 1 shares"),
        ([share(memory="40Gi", compute=100)], [share(memory="40Gi", compute=100)], OVERSOLD, None),
        ([share(memory="40Gi")], [share(memory="1Mi")], {}, "is in use by claim team/a"),
        ([share(memory="40Gi")], [share(memory="0")], {"consumableShares": "unlimited"}, None),
        ([result()], [share(memory="1Gi")], {}, "is in use by claim team/a"),
        ([share(memory="1Gi")], [result()], {}, "is in use by claim team/a"),
        (slots(0, 1), slots(2, 3), {}, None),
        (slots(0, 1), slots(1), {}, "is in use by claim team/a"),
        (slots(0, 1, 2), slots(0, of=2), {}, "has no room"),
    ],
)
def test_a_neighbour_is_admitted_only_where_the_books_have_room(first, second, spec, message):
    view = admitted(idle_view("a100-40", ["Share"], share=spec), "a", first)
    if message:
        with pytest.raises(DriverError, match=message):
            admitted(view, "b", second)
    else:
        assert set(admitted(view, "b", second).record.claims) == {"a", "b"}


def test_no_claim_gets_more_memory_than_the_gpu_has_even_where_it_is_oversold():
    with pytest.raises(DriverError, match="add up to 61440Mi, but gpu-0 has only 40960Mi"):
        admitted(idle_view("a100-40", ["Share"], share=OVERSOLD), "a", [share(memory="30Gi")] * 2)


@pytest.mark.parametrize(
    ("results", "spec", "config", "mib", "threads"),
    [
        ([share(memory="10Gi", compute=25)], {}, mps(), 10240, 25),
        ([share(memory="10Gi")], {}, mps(), 10240, None),
        ([share(memory="10Gi", compute=25)], {}, mps(limit="4Gi", threads=10), 4096, 10),
        ([share(memory="10Gi", compute=25)], {}, mps(limit="40Gi", threads=100), 10240, 25),
        ([share(memory="10Gi", compute=25)] * 2, {}, mps(limits={"0": "30Gi"}), 20480, 50),
        ([share(memory="0")], {"consumableShares": 4}, mps(), None, None),
        ([share(memory="1Gi", compute=10), share(memory="1Gi")], {}, mps(), 2048, None),
        ([share(memory="1Gi", compute=60)] * 2, OVERSOLD, mps(), 2048, 100),
        (slots(0, 3), {}, mps(), 20220, 50),
        (slots(0, 1, 2), OVERSOLD, mps(), 40440, 100),
    ],
)
def test_mps_limits_are_what_was_booked_or_less(results, spec, config, mib, threads):
    own = uses(admitted(idle_view("a100-40", ["Share"], share=spec | {"enforce": ["memory"]}), "a", results, [config]))
    assert {(use.daemon.memory_limits_mib, use.daemon.thread_percentage) for use in own} == {((mib,), threads)}
    pooled = uses(admitted(idle_view("a100-40", ["Share"], share=spec | POOLED), "a", results, [config]))
    assert {use.client_limits for use in pooled} == {Limits(memory_mib=mib, thread_percentage=threads)}
    assert {(use.daemon.memory_limits_mib, use.daemon.thread_percentage) for use in pooled} == {((None,), None)}
    assert {use.compute_mode for use in own + pooled} == {ComputeMode.DEFAULT}


def test_a_whole_gpu_in_a_pool_that_shares_by_mps_is_left_to_its_claim():
    view = idle_view("a100-40", share=POOLED)
    (plain,) = uses(admitted(view, "a", [share(memory="40Gi")]))
    assert (plain.daemon, plain.compute_mode) == (None, None)
    (own,) = uses(admitted(view, "a", [share(memory="40Gi")], [mps()]))
    assert (own.daemon.memory_limits_mib, own.compute_mode) == ((None,), ComputeMode.EXCLUSIVE_PROCESS)


def test_a_gpu_config_follows_a_share_onto_a_partition():
    view = idle_view("a100-40+mig", ["Share", "MIG"])
    (use,) = uses(admitted(view, "a", [share(PARTITION, memory="2Gi")], [mps()]))
    assert use.daemon.memory_limits_mib == (2048,)
    (use,) = uses(admitted(view, "a", [share(PARTITION, memory="2Gi")], [time_slicing("Long")]))
    assert use.time_slice is None


@pytest.mark.parametrize(
    ("intervals", "shortest"),
    [(["Long", "Short", "Medium"], "SHORT"), (["Medium", "Default"], "DEFAULT"), (["Default", "Short"], "SHORT")],
)
def test_the_shortest_time_slice_holds_and_is_no_concern_of_a_tenant_that_asks_for_none(intervals, shortest):
    view = idle_view("a100-40")
    view = replace(view, state=replace(view.state, time_slice=TimeSlice.LONG))
    for interval in intervals:
        view = admitted(view, interval, [share(memory="1Gi")], [time_slicing(interval)])
    view = admitted(view, "plain", [share(memory="1Gi")])
    (step,) = steps.plan_steps([view], set())
    assert (step.action, step.claims) == (steps.SetTimeSlice(TimeSlice[shortest]), set(intervals))
    assert not steps.plan_steps([view], set(), preparing="plain")


def test_a_gpu_has_media_engines_for_one_partition():
    first, second = (result(f"gpu-0-mig-1g10gb-me-20-{start}") for start in (0, 6))
    idle = idle_view("h100+mig", ["MIG"])
    with pytest.raises(OccupiedError, match="other claims' partitions hold its engines"):
        admitted(admitted(idle, "a", [first]), "b", [second])
    with pytest.raises(DriverError, match="scheduler chooses again") as refusal:
        admitted(idle, "a", [first, second])
    assert not isinstance(refusal.value, OccupiedError)
