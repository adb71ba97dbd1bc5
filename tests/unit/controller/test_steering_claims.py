"""What the controller keeps of a tenant's claim."""

import pytest

from dra_driver.controller.cache.cluster import _trimmed_claim
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.scoring.scorer import PolicyCache, Scorer
from dra_driver.planning.scheduling.snapshot import Snapshot
from tests.support.manifests import DRIVER, ask, request
from tests.support.snapshots import MadeUpCluster


def steered(*requests):
    """The claim as it is kept, and the nodes that its pod prefers."""
    cluster = MadeUpCluster().add_node("a", "h100+mig", modes=["MIG"])
    pod = Pod.of(cluster.add_pod("new", *requests))
    kept = _trimmed_claim(cluster.claims[0])
    snapshot = Snapshot(DRIVER, cluster.nodes, cluster.snapshot().slices, cluster.classes, [kept], [pod])
    return kept, Scorer(snapshot, {"pool": "CompactFirst"}, PolicyCache()).best_nodes(pod)


@pytest.mark.parametrize(
    ("expression", "is_kept"),
    [
        ("$.profile == '1g.10gb+me'", True),
        ("$.profile == '1g.24gb+me.all'", True),
        ("!(has($.index) && $.index in (([1]))) || $.?uuid.orValue('').lowerAscii().matches('^gpu-(a|b)')", True),
        ("device.capacity['d'].memory.compareTo(quantity('1Gi')) >= 0", True),
        ("[1, 2].all(x, x > 0)", False),
        ("$.uuid + $.uuid == ''", False),
        ("cel.bind(x, 1, x == 1)", False),
        ("lists.range(900000) == [$.index]", False),
        ("$.uuid.replace ('', 'aaaaaaaaaa') == ''", False),
        ("$.uuid.replace // has\n('', 'aaaaaaaaaa') == ''", False),
    ],
)
def test_only_cheap_selectors_are_kept(expression, is_kept):
    selectors = [{"cel": {"expression": expression.replace("$", f"device.attributes['{DRIVER}']")}}]
    kept, _ = steered(request(selectors=selectors))
    assert bool(kept.requests[0].alternatives[0].selectors) == is_kept


def test_a_large_claim_is_kept_only_in_part():
    tolerations = [{"key": f"{'k' * 200}/{number}", "value": "v" * 63} for number in range(16)]
    alternatives = [ask("1g.10gb", name=f"a{number}", tolerations=tolerations) for number in range(8)]
    kept, _ = steered({"name": "gpu", "firstAvailable": alternatives})
    assert (len(repr(kept)) < 1000, kept.is_abridged) == (True, True)
    kept, nodes = steered({"name": "gpu", "firstAvailable": alternatives[:1]})
    assert (kept.is_abridged, nodes) == (False, ["a"])
