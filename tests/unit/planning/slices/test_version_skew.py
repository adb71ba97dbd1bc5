"""What is offered while the scheduler may be older than the API server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.kube.claim import parse_claim, results_of
from dra_driver.model.kube.cluster import OPTIONAL_GATES, Features, Version, min_compatibility_of, parse_version
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.slices.offers import MigSwitchStatus, offer_for
from dra_driver.planning.slices.withholding import offered_modes
from dra_driver.sandbox.preview import idle_views
from tests.support import gpus
from tests.support.manifests import DRIVER

GATES = frozenset(OPTIONAL_GATES)
VERSIONS = [Version(1, minor, patch) for minor in range(34, 40) for patch in range(8)]


def features(server, kubelet=None, stated=None, **info):
    oldest = min_compatibility_of({"gitVersion": server} | info)
    stated, kubelet = (it and parse_version(it) for it in (stated, kubelet))
    return Features(parse_version(server), GATES, oldest, stated, kubelet)


@pytest.mark.parametrize(
    ("cluster", "has_counters", "has_both", "has_placeholders"),
    [
        (features("1.34.3", "1.34.3", minCompatibilityMinor="33"), True, False, True),
        (features("1.35.6", "1.34.3"), False, False, True),
        (features("1.35.6", "1.35.6"), False, False, False),
        (features("1.35.6", "1.34.3", stated="1.35.6"), True, False, False),
        (features("1.36.3"), False, False, False),
        (features("1.36.3", "1.35.6"), False, False, False),
        (features("1.36.3", "1.36.1"), False, False, False),
        (features("1.36.3", "1.36.3"), True, False, False),
        (features("1.36.3", "1.36.3", stated="1.35.2"), False, False, False),
        (features("1.36.3", "1.34.3", stated="1.36.3"), True, True, False),
        (features("1.36.1", "1.36.3", stated="1.36.3"), False, False, False),
        (features("1.37.0", "1.36.3"), True, False, False),
        (features("1.37.0", "1.36.3", stated="1.36.3"), True, True, False),
        (features("1.37.0", minCompatibilityMinor="37"), True, True, False),
        (features("1.38.0", "1.35.0"), True, True, False),
        (features("1.38.0", "1.37.0", minCompatibilityMinor="36"), True, False, False),
    ],
)
def test_what_each_cluster_gets(cluster, has_counters, has_both, has_placeholders):
    layout = layout_for(cluster)
    found = layout.has_counters, layout.abilities.both_at_once, layout.checks_nth_entry
    assert found == (has_counters, has_both, has_placeholders)


@given(st.sampled_from(VERSIONS), st.sampled_from(VERSIONS))
def test_no_scheduler_that_the_skew_policy_allows_gets_what_it_would_overbook(server, kubelet):
    layout = layout_for(features(str(server), str(kubelet)))
    for scheduler in (each for each in VERSIONS if server.minor - 1 <= each.minor and each <= server):
        its_own = layout_for(Features(scheduler, GATES))
        assert its_own.abilities.both_at_once or not layout.abilities.both_at_once
        assert its_own.counter_sets == layout.counter_sets or not layout.has_counters
        if scheduler >= min(kubelet, server):
            assert its_own.has_counters or not layout.has_counters
            assert layout.checks_nth_entry or not its_own.checks_nth_entry


def test_a_mode_that_is_withheld_for_an_unknown_scheduler_names_the_value():
    (view,) = idle_views(gpus.states("h100"), {}, gpus.pools(["Whole", "Share", "MIG"]))
    cluster = features("1.36.3", "1.36.3")
    modes = offered_modes(
        view, offer_for(view, layout_for(cluster).abilities), cluster, MigSwitchStatus.WORKS, (), None
    )
    assert modes.withheld["MIG"].message == (
        "the chart's schedulerVersion does not rule out a scheduler before 1.36.3, which miscounts shares beside "
        "partitions; once every scheduler is 1.36.3 or later, set that value to it"
    )


def test_a_capacity_is_read_by_its_bare_or_its_qualified_name():
    consumed = {f"{DRIVER}/memory": "1Ki", "compute": "10", "example.com/memory": "5"}
    result = {"request": "gpu", "driver": DRIVER, "pool": "p", "device": "gpu-0", "consumedCapacity": consumed}
    metadata = {"uid": "1", "namespace": "default", "name": "c"}
    claim = {"metadata": metadata, "status": {"allocation": {"devices": {"results": [result]}}}}
    assert results_of(claim)[0]["consumedCapacity"] == {"memory": "1Ki", "compute": "10", "example.com/memory": "5"}
    (parsed,) = parse_claim(claim, DRIVER).results
    assert parsed.consumed_capacity == {"memory": 1024, "compute": 10, "example.com/memory": 5}
