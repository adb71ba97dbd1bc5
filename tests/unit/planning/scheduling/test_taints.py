"""DeviceTaintRules on the layouts and with the effects that the sandbox's Kubernetes does not have."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.kube.request import ExactRequest
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import taint_rules, tainted_gpus, with_taints
from dra_driver.views.doctor.findings import ClusterState
from dra_driver.views.doctor.taints import of_rules
from dra_driver.views.requests import as_exactly
from tests.support import gpus
from tests.support.manifests import DRIVER
from tests.support.snapshots import parsed
from tests.support.taints import KEY, rule


def cel(expression):
    return [{"cel": {"expression": expression.replace("$", f"device.attributes['{DRIVER}']")}}]


CLASSES = [{"metadata": {"name": "second"}, "spec": {"selectors": cel("$.index == 1")}}]


def merged(slices, *rules):
    return with_taints(parsed(slices), taint_rules(rules, CLASSES, DRIVER))


@pytest.mark.parametrize(
    ("it", "expected"),
    [
        (rule(), "01"),
        (rule(node="node"), "01"),
        (rule(node="other"), ""),
        (rule(pool="node"), ""),
        (rule(driver="nic.example.com"), ""),
        (rule(device="gpu-1"), "1"),
        (rule(device="gpu-1", effect="NoExecute"), "1"),
        (rule(device="gpu-1", effect="None"), ""),
        (rule(device="gpu-1", effect="NotYetInvented"), ""),
        (rule(device="placeholder-0-0"), ""),
        (rule(selectors=cel("$.index == 0")), "0"),
        (rule(selectors=cel("$.absent == 0")), ""),
        (rule(selectors=cel("unknown($)"), device="gpu-0"), "0"),
        (rule(deviceClassName="second"), "1"),
        (rule(deviceClassName="second", selectors=cel("$.index == 0")), ""),
        (rule(deviceClassName="absent"), ""),
    ],
)
def test_a_rule_taints_what_all_parts_of_its_selector_match(it, expected):
    slices = gpus.slices("l4:2", "1.34.3")
    assert sorted(tainted_gpus(merged(slices, it))) == [("node", f"gpu-{each}") for each in expected]
    assert not tainted_gpus(parsed(slices))


@given(st.data())
def test_a_gpu_is_out_of_service_only_once_each_of_its_devices_has_a_rule(data):
    version = data.draw(st.sampled_from(["1.34.3", "1.35.6", "1.36.3"]))
    slices = gpus.slices("h100:2", version, modes=["Whole", "MIG"])
    own = {name for name in gpus.devices(slices) if name.startswith("gpu-1")}
    spared = data.draw(st.sets(st.sampled_from(sorted(own)), max_size=3))
    found = tainted_gpus(merged(slices, *(rule(name, device=name) for name in own - spared)))
    assert {gpu: set(it.untainted) for gpu, it in found.items()} == {("node", "gpu-1"): spared}


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ({"key": KEY}, ["NoSchedule", "NoExecute"]),
        ({"operator": "Exists"}, ["NoSchedule", "NoExecute"]),
        ({"key": KEY, "operator": "Exists", "effect": "NoSchedule"}, ["NoSchedule"]),
        ({"key": KEY, "effect": "NoExecute", "tolerationSeconds": 60}, ["NoExecute"]),
        ({"key": KEY, "operator": "Equal", "value": "other"}, []),
        ({"key": "other", "operator": "Exists"}, []),
    ],
)
def test_a_toleration_holds_for_its_own_effect(toleration, tolerated):
    request = ExactRequest.of("gpu", {"deviceClassName": "any", "tolerations": [toleration]})
    assert as_exactly(request)["tolerations"] == [toleration]
    for effect in ("NoSchedule", "NoExecute"):
        (device,) = merged(gpus.slices("l4"), rule(effect=effect))[0].devices
        assert bool(request.untolerated(device.taints)) == (effect not in tolerated)


def test_the_doctor_leaves_a_rule_alone_that_matches_another_drivers_device():
    nic = {
        "spec": {"driver": "nic.example.com", "pool": {"name": "node", "generation": 1}, "devices": [{"name": "gpu-7"}]}
    }
    rules = taint_rules([rule(device="gpu-7")], (), DRIVER)

    def said(*slices):
        state = ClusterState("1.37.0", None, [], Snapshot(DRIVER, slices=parsed(slices)), rules=rules)
        return [each.message for each in of_rules(state)]

    assert said(*gpus.slices("l4"), nic) == []
    assert said(*gpus.slices("l4")) == ["DeviceTaintRule repair matches no device"]
