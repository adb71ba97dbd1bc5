"""What is read of a pod."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.kube.claim import EXTENDED
from dra_driver.model.kube.pod import Pod


def container(amount, resource="cpu", *, sidecar=False):
    return {"name": "c", "resources": {"requests": {resource: str(amount)}}} | {"restartPolicy": "Always" * sidecar}


def pod(status=None, **spec):
    metadata = {"uid": "u", "namespace": "n", "name": "p"}
    return Pod.of({"metadata": metadata, "spec": {"containers": []} | spec, "status": status or {}})


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), max_size=5), st.lists(st.integers(0, 9), max_size=3))
def test_a_pod_requests_the_most_that_runs_at_one_time(first, main):
    running = []
    loads = []
    for amount, is_sidecar in first:
        running.append(amount)
        loads.append(sum(running))
        if not is_sidecar:
            running.pop()
    loads.append(sum(running + main))
    init = [container(amount, sidecar=is_sidecar) for amount, is_sidecar in first]
    assert pod(initContainers=init, containers=[*map(container, main)]).cpu_milli == 1000 * max(loads)


def test_a_sidecars_gpu_counts_beside_a_containers():
    sidecar = container(1, "nvidia.com/gpu", sidecar=True)
    assert pod(initContainers=[sidecar], containers=[container(1, "nvidia.com/gpu")]).gpus == 2


@pytest.mark.parametrize(
    ("spec", "cpu_milli"),
    [
        ({"containers": [{"name": "c", "resources": {"limits": {"cpu": "250m"}}}]}, 250),
        ({"containers": [container(1)], "resources": {"requests": {"cpu": "3"}}}, 3000),
        ({"containers": [container(1)], "resources": {"requests": {"memory": "1Gi"}}}, 1000),
        ({"containers": [container(1)], "overhead": {"cpu": "100m"}}, 1100),
        ({"containers": [container("1e99")]}, 1000 << 62),
    ],
)
def test_limits_overhead_and_the_pods_own_requests_count(spec, cpu_milli):
    assert pod(**spec).cpu_milli == cpu_milli


def test_claims_are_named_once_they_exist():
    entries = [{"name": name, "resourceClaimTemplateName": "t"} for name in ("made", "unmade")]
    uses = [{"name": "made", "request": "r"}, {"name": "unmade"}, {"name": "own"}]
    found = pod(
        {
            "resourceClaimStatuses": [{"name": "made", "resourceClaimName": "p-made"}],
            "extendedResourceClaimStatus": {"resourceClaimName": "p-extended"},
        },
        resourceClaims=[*entries, {"name": "own", "resourceClaimName": "mine"}],
        containers=[{"name": "c", "resources": {"claims": uses}}],
    )
    assert found.claim_names == {"made": "p-made", "own": "mine", EXTENDED: "p-extended"}
    assert ("unmade", None, "t") in found.claims
    assert found.container_claims == (("c", "p-made", "r"), ("c", "mine", None))


@pytest.mark.parametrize(
    ("wanted", "allocated", "running", "reason", "cpus"),
    [
        (1, 4, 4, "Deferred", 4),
        (1, 1, 4, "", 4),
        (1, 5, 4, "", 5),
        (8, 2, 2, "Deferred", 8),
        (99, 2, 2, "Infeasible", 2),
    ],
)
def test_a_pod_that_is_being_resized_has_the_larger_size(wanted, allocated, running, reason, cpus):
    status = {
        "containerStatuses": [container(running) | {"allocatedResources": {"cpu": str(allocated)}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else [],
    }
    assert pod(status, containers=[container(wanted)]).cpu_milli == 1000 * cpus
