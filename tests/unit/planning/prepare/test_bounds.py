"""From a booking, a ShareConfig and a pool to what the limiter enforces."""

from dataclasses import replace

import pytest

from dra_driver.model.common.errors import InvalidError
from dra_driver.model.state.record import Limits, ShareBounds
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support import manifests
from tests.support.admission import admitted, idle_view, result, share
from tests.support.manifests import DRIVER, mps, opaque, share_config, time_slicing

BOTH = {"enforce": ["memory", "compute"]}
QUARTER = share(memory="4Gi", compute=25)


def uses(results, *config, gpu="l4:1", **settings):
    return admitted(idle_view(gpu, share=settings), "uid", results, config).record.claims["uid"].uses


def bounds(memory_mib, request, limit, qos="medium", context_mib=320):
    return ShareBounds(
        memory_mib=memory_mib, context_mib=context_mib, compute_request=request, compute_limit=limit, qos=qos
    )


def yielding(*amounts, **more):
    return bounds(*amounts).model_copy(update={"yields_compute": True} | more)


@pytest.mark.parametrize(
    ("booking", "config", "settings", "expected"),
    [
        (QUARTER, [], {}, yielding(4096, 25, None)),
        (QUARTER, [mps()], {}, yielding(4096, 25, None, under_mps=True)),
        (QUARTER, [], {"strategy": "MPS"}, bounds(4096, 25, None)),
        (QUARTER, [], {"enforce": ["memory"]}, bounds(4096, 25, None)),
        (QUARTER, [], BOTH, bounds(4096, 25, 25)),
        (QUARTER, [], {"enforce": ["compute"], "contextMiB": 100}, bounds(None, 25, 25, context_mib=100)),
        (QUARTER, [], {"enforce": []}, None),
        (share(memory="4Gi"), [], BOTH, bounds(4096, 0, 100)),
        (share(memory="4Gi"), [share_config(compute=30)], BOTH, bounds(4096, 0, 30)),
        (QUARTER, [share_config("high", compute=80), time_slicing("Long")], BOTH, bounds(4096, 25, 80, "high")),
        (QUARTER, [share_config("high", compute=80), share_config("low")], BOTH, bounds(4096, 25, 25, "low")),
        (QUARTER, [opaque(share_config("high"), "another")], {}, yielding(4096, 25, None)),
        (QUARTER, [], {"burst": {"maxQos": "low"}}, yielding(4096, 25, None, "low")),
        (QUARTER, [share_config(memory="4Gi")], {}, yielding(4096, 25, None)),
        (QUARTER, [share_config(memory="6Gi")], {"burst": {"memory": 150}}, yielding(6144, 25, None)),
        (QUARTER, [share_config(memory="99Gi")], {"burst": {"memory": 5000}}, yielding(22563, 25, None)),
        (share(), [], {"consumableShares": 4}, yielding(None, 0, None)),
        (share(), [share_config(memory="1Gi")], {"consumableShares": 4}, yielding(1024, 0, None)),
        (QUARTER, [mps()], BOTH, bounds(4096, 25, None)),
        (QUARTER, [], BOTH | {"strategy": "MPS"}, bounds(4096, 25, None)),
        (result("gpu-0-slot-1-of-4"), [], BOTH | {"slots": 4}, bounds(5640, 25, 25)),
        (result(), [share_config("high", memory="1Gi")], BOTH, None),
        (share(memory="23034Mi"), [], BOTH, None),
    ],
)
def test_bounds(booking, config, settings, expected):
    (use,) = uses([booking], *config, **settings)
    assert use.bounds == expected


def test_a_share_config_leaves_the_other_kinds_in_force():
    (use,) = uses([QUARTER], time_slicing("Long"), share_config("high"))
    assert (use.time_slice.label, use.bounds.qos) == ("Long", "high")


def test_a_claims_shares_of_one_device_add_up():
    second = replace(share(memory="1Gi", compute=10), request="second")
    both = uses([QUARTER, second], opaque(share_config("high", compute=50), "second"), **BOTH)
    assert [use.bounds for use in both] == [bounds(5120, 35, 75, "high")] * 2


@pytest.mark.parametrize(
    ("settings", "config", "threads"),
    [({}, mps(), None), ({}, mps(threads=80), 80), ({"enforce": ["memory"]}, mps(), 25), (BOTH, mps(threads=80), 25)],
)
def test_a_claims_own_daemon_is_held_to_its_booking_by_time_or_by_threads_but_not_by_both(settings, config, threads):
    (use,) = uses([QUARTER], config, **settings)
    assert use.daemon.thread_percentage == threads


def test_mps_gets_the_memory_limit_but_lends_no_compute():
    settings = {"strategy": "MPS", "burst": {"memory": 200}}
    (use,) = uses([QUARTER], share_config(memory="8Gi", compute=100), **settings)
    assert use.client_limits == Limits(memory_mib=8192, thread_percentage=25)
    (use,) = uses([share(memory="4Gi")], share_config(compute=40), **settings)
    assert use.client_limits == Limits(memory_mib=4096, thread_percentage=40)


@pytest.mark.parametrize(
    ("config", "burst", "message"),
    [
        (share_config(memory="5Gi"), {}, r"limits.memory: 5120Mi is more than the 4096Mi .* share.burst.memory"),
        (share_config(memory="7Gi"), {"memory": 150}, "more than the 6144Mi that GPUPool pool allows"),
        (share_config(compute=51), {"compute": 200}, "limits.compute: 51% is more than the 50%"),
        (share_config("critical"), {"maxQos": "high"}, "qos: GPUPool pool allows at most high"),
        (share_config(memory="1Gi"), {}, "1024Mi is less than the 4096Mi that the share books"),
        (share_config(compute=10), {}, "10% is less than the 25%"),
        (share_config("High"), {}, r'opaque.parameters.qos: .*did you mean "high"'),
        (share_config(memory="10GB"), {}, "limits.memory"),
    ],
)
def test_refusals_name_the_field_and_the_remedy(config, burst, message):
    with pytest.raises(InvalidError, match=message):
        uses([QUARTER], config, burst=burst)


@pytest.mark.parametrize(
    ("request_", "config", "expected"),
    [
        (manifests.share("4Gi", 25), share_config("high", memory="8Gi", compute="50"), []),
        (manifests.share("4Gi", 25), share_config(compute=10), [("limits.compute", True)]),
        (manifests.share("4Gi"), share_config(compute=101, cpu=1), [("limits.compute", False), ("limits.cpu", False)]),
        (
            manifests.share("4Gi"),
            share_config() | {"apiVersion": "resource.nvidia.com/v1beta1"},
            [("apiVersion", False)],
        ),
        (manifests.share("4Gi"), share_config() | {"kind": "SharingConfig"}, [("kind", False)]),
        (manifests.request(), share_config("high"), [("kind", True)]),
    ],
)
def test_validate(request_, config, expected):
    problems = check_manifest(manifests.template("name", [request_], [opaque(config)]), DRIVER)
    assert [(problem.path.partition("parameters.")[2], problem.warning) for problem in problems] == expected


def test_a_share_config_is_no_object_of_its_own():
    (problem,) = check_manifest(share_config("high"), DRIVER)
    assert "put it in a claim" in problem.message
