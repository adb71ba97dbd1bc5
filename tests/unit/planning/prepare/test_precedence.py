import pytest

from dra_driver.model.common.errors import InvalidError
from dra_driver.model.kube.claim import parse_claim
from dra_driver.planning.prepare.precedence import config_groups
from tests.support.manifests import DRIVER, gpu_config, mps, opaque, time_slicing

PARTITION = "gpu-1-mig-1g10gb-19-0"
SHORT, LONG = time_slicing("Short"), time_slicing("Long")


def groups(devices, *configs):
    results = [
        {"request": name, "driver": DRIVER, "pool": "node", "device": device} for name, device in devices.items()
    ]
    allocated = [{"source": "FromClaim"} | config for config in configs]
    claim = parse_claim(
        {
            "metadata": {"uid": "u", "namespace": "n", "name": "c"},
            "spec": {"devices": {"config": [config for config in configs if "source" not in config]}},
            "status": {"allocation": {"devices": {"results": results, "config": allocated}}},
        },
        DRIVER,
    )
    return config_groups(claim)


def outcome(devices, *configs):
    def word(parameters):
        return "MPS" if parameters.mps else None if parameters.time_slice is None else parameters.time_slice.label

    return {result.request: word(group.parameters) for group in groups(devices, *configs) for result in group.results}


def from_class(config):
    return config | {"source": "FromClass"}


@pytest.mark.parametrize(
    ("configs", "winner"),
    [
        pytest.param([], None, id="no config changes nothing"),
        pytest.param([opaque(SHORT), opaque(LONG)], "Long", id="later beats earlier"),
        pytest.param([opaque(SHORT, "a"), opaque(LONG)], "Long", id="even if the earlier names the request"),
        pytest.param([opaque(SHORT), from_class(opaque(LONG))], "Short", id="claim beats class in any order"),
        pytest.param([from_class(opaque(LONG))], "Long", id="class beats default"),
        pytest.param([opaque(mps()), opaque(gpu_config())], None, id="nothing merges"),
        pytest.param([opaque(SHORT), opaque(mps("MigDeviceConfig"))], "Short", id="another kind is skipped"),
        pytest.param([opaque(SHORT), opaque({"x": 1}, driver="nic.example")], "Short", id="other drivers are ignored"),
        pytest.param([opaque(mps(threads=500)), opaque(SHORT)], "Short", id="a loser need not be valid"),
    ],
)
def test_winner(configs, winner):
    assert outcome({"a": "gpu-0"}, *configs) == {"a": winner}


def test_each_device_has_its_own_winner():
    devices = {"a": "gpu-0", "b": "gpu-2", "c": PARTITION}
    configs = [opaque(SHORT), opaque(LONG, "b"), opaque(mps("MigDeviceConfig"))]
    assert outcome(devices, *configs) == {"a": "Short", "b": "Long", "c": "MPS"}


@pytest.mark.parametrize(("named", "winner"), [("a", "Long"), ("a/big", "Long"), ("a/small", None)])
def test_a_subrequest_goes_by_its_own_name_and_its_parents(named, winner):
    assert outcome({"a/big": "gpu-0"}, opaque(LONG, named)) == {"a/big": winner}


def test_devices_won_by_one_config_form_one_group():
    assert [len(group.results) for group in groups({"a": "gpu-0", "b": "gpu-1"}, opaque(mps()))] == [2]


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ([opaque(mps("MigDeviceConfig"), "a")], "kind: MigDeviceConfig does not apply to request a"),
        ([opaque(gpu_config({"typo": 1})), opaque(SHORT)], "spec.devices.config[0].opaque.parameters.sharing.typo"),
        ([from_class(opaque(SHORT)), opaque(mps(threads=500))], "spec.devices.config[0].opaque.parameters.sharing"),
        ([from_class(opaque(mps(threads=500)))], "from the DeviceClass"),
    ],
)
def test_errors_point_at_what_the_user_wrote(configs, message):
    with pytest.raises(InvalidError) as refusal:
        groups({"a": "gpu-0"}, *configs)
    assert message in str(refusal.value)


def test_a_request_in_a_form_that_a_later_kubernetes_adds_does_not_spoil_the_claim():
    requests = [{"name": "nic", "laterForm": {}}, {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]
    results = [{"request": "gpu", "driver": DRIVER, "pool": "node", "device": "gpu-0"}]
    manifest = {
        "metadata": {"uid": "u", "namespace": "n", "name": "c"},
        "spec": {"devices": {"requests": requests}},
        "status": {"allocation": {"devices": {"results": results}}},
    }
    assert [each.device_class for each in parse_claim(manifest, DRIVER).results] == ["gpu.nvidia.com"]
