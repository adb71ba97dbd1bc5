import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.api.parameters import KINDS, memory_limits, parse_parameters
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.hardware.gpu import TimeSlice
from tests.support import REPOSITORY
from tests.support.manifests import gpu_config, mps, time_slicing

OLD = "gpu.resource.nvidia.com/v1alpha1"


def forms(kinds, sharing):
    """The same sharing in each API version."""
    new, old = kinds
    yield {"apiVersion": "resource.nvidia.com/v1beta1", "kind": new, "sharing": sharing}
    yield {"apiVersion": "gpu.nvidia.com/v1alpha1", "kind": new, "sharing": sharing}
    yield {"apiVersion": OLD, "kind": old, "spec": {"sharing": sharing}}


GPU, MIG = ("GpuConfig", "GpuClaimParameters"), ("MigDeviceConfig", "MigDeviceClaimParameters")


def fits_schema(data):
    schema = json.loads((REPOSITORY / f"api/schemas/{data['kind']}.json").read_text())
    return jsonschema.Draft202012Validator(schema).is_valid(data)


def refusal(data):
    with pytest.raises(InvalidError) as caught:
        parse_parameters(data)
    return str(caught.value)


@pytest.mark.parametrize("field", ["interval", "timeSlice"])
@pytest.mark.parametrize(("label", "number"), [("Default", 0), ("Short", 1), ("Medium", 2), ("Long", 3)])
def test_every_form_sets_every_time_slice(field, label, number):
    for data in forms(GPU, {"timeSlicingConfig": {field: label}}):
        assert parse_parameters(data).time_slice == number
        assert fits_schema(data)


@pytest.mark.parametrize("kinds", [GPU, MIG])
def test_every_form_sets_mps(kinds):
    sharing = mps(threads=25, limit="2Gi", limits={"0": "1G"}, multi_user=True)["sharing"]
    for data in forms(kinds, sharing):
        parameters = parse_parameters(data)
        assert parameters.time_slice is None
        assert (parameters.mps.default_active_thread_percentage, parameters.mps.multi_user) == (25, True)
        assert memory_limits(parameters.mps, ["A", "B"]) == {"A": 953, "B": 2048}
        assert fits_schema(data)


@pytest.mark.parametrize("sharing", [{}, {"strategy": "TimeSlicing"}, {"timeSlicingConfig": {}}, {"strategy": None}])
def test_time_slicing_with_the_default_length_is_the_default(sharing):
    assert parse_parameters(gpu_config() | {"sharing": sharing}).time_slice is TimeSlice.DEFAULT


@pytest.mark.parametrize("data", [gpu_config(), gpu_config({"strategy": "TimeSlicing"}, "MigDeviceConfig")])
def test_some_configs_ask_for_nothing(data):
    parameters = parse_parameters(data)
    assert (parameters.time_slice, parameters.mps) == (None, None)


def test_mps_without_settings_has_no_limits():
    config = parse_parameters(gpu_config({"strategy": "MPS"})).mps
    assert (config.default_active_thread_percentage, memory_limits(config, ["A"])) == (None, {})


def test_a_quoted_number_is_a_number():
    assert parse_parameters(mps(threads="50")) == parse_parameters(mps(threads=50))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gpu_config({"strategy": "mps"}), 'sharing.strategy: unknown value "mps"; did you mean "MPS"?'),
        (gpu_config({"Strategy": "MPS"}), 'sharing.Strategy: unknown field; did you mean "strategy"?'),
        (gpu_config({"mps_config": {}}), 'unknown field; did you mean "mpsConfig"?'),
        (gpu_config("MPS"), 'sharing: must be a mapping, not "MPS"'),
        (time_slicing("Huge"), 'interval: unknown value "Huge"; use one of Default, Short, Medium, Long'),
        (mps(threads=101), "defaultActiveThreadPercentage: must be at most 100, not 101"),
        (mps(threads=True), "defaultActiveThreadPercentage: must be a whole number, not true"),
        (mps(multi_user="yes"), 'multiUser: must be true or false, not "yes"'),
        (mps(limits={"0": "10GB"}), 'MemoryLimit["0"]: "10GB" is not a quantity; did you mean "10Gi"?'),
        (gpu_config({"timeSlicingConfig": {}}, "MigDeviceConfig"), "no time slice of its own"),
        (gpu_config() | {"apiVersion": OLD}, "apiVersion: unknown value"),
    ],
)
def test_the_driver_and_the_schema_refuse_alike(data, message):
    assert message in refusal(data)
    assert not fits_schema(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gpu_config({"mpsConfig": {}}), "set strategy: MPS"),
        (gpu_config({"strategy": "MPS", "timeSlicingConfig": {}}), "remove one of them"),
        (gpu_config({"timeSlicingConfig": {"interval": "Long", "timeSlice": "Short"}}), "keep only interval"),
        (gpu_config(kind="GPUConfig"), 'did you mean "GpuConfig"?'),
        (gpu_config(kind="VfioDeviceConfig"), "VFIO passthrough is not supported"),
        ([], "must be a mapping with apiVersion and kind"),
    ],
)
def test_refuses_contradictions_and_other_kinds(data, message):
    assert message in refusal(data)


@pytest.mark.parametrize("value", [1, None])
@pytest.mark.parametrize(
    ("kind", "field", "remedy"),
    [
        ("GpuClaimParameters", "count", "exactly.count"),
        ("GpuClaimParameters", "selector", "CEL selector"),
        ("MigDeviceClaimParameters", "profile", ".profile == "),
        ("MigDeviceClaimParameters", "gpuClaimName", "matchAttribute"),
    ],
)
def test_old_fields_that_chose_devices_are_refused_with_the_remedy(kind, field, remedy, value):
    message = refusal({"apiVersion": OLD, "kind": kind, "spec": {field: value}})
    assert message.startswith(f"spec.{field}: ")
    assert remedy in message


def test_all_problems_are_reported_at_once():
    message = refusal(mps(threads=200, limit="x") | {"extra": 1})
    assert all(name in message for name in ("ThreadPercentage:", "MemoryLimit:", "extra:"))


def limits(uuids, default, per_device):
    return memory_limits(parse_parameters(mps(limit=default, limits=per_device)).mps, list(uuids))


@pytest.mark.parametrize(
    ("uuids", "default", "per_device", "expected"),
    [
        ("", "2Gi", {}, {}),
        ("AB", None, {}, {}),
        ("AB", "2Gi", {}, {"A": 2048, "B": 2048}),
        ("A", "1G", {}, {"A": 953}),
        ("A", "10M", {}, {"A": 9}),
        ("A", "1Mi", {}, {"A": 1}),
        ("BA", "2Gi", {"0": "1Gi"}, {"A": 1024, "B": 2048}),
        ("AB", "2Gi", {"A": "1Gi"}, {"A": 1024, "B": 2048}),
        ("AB", None, {"1": "1Gi"}, {"B": 1024}),
        ("A", None, {"0": "1Gi", "A": "1024Mi"}, {"A": 1024}),
    ],
)
def test_memory_limits(uuids, default, per_device, expected):
    assert limits(uuids, default, per_device) == expected


@pytest.mark.parametrize(
    ("uuids", "default", "per_device", "message"),
    [
        *(("A", default, {}, "invalid limit") for default in ("1M", 0, "-1Gi")),
        ("A", None, {"A": "1M"}, "invalid limit"),
        *(("A", "2Gi", {key: "1Gi"}, "invalid device") for key in ("1", "-1", "B")),
        ("", "2Gi", {"0": "1Gi"}, "invalid device"),
        ("A", None, {"0": "1Gi", "A": "2Gi"}, "two different limits"),
    ],
)
def test_bad_memory_limits(uuids, default, per_device, message):
    with pytest.raises(InvalidError, match=message):
        limits(uuids, default, per_device)


WORDS = (
    st.sampled_from(
        [
            "sharing",
            "spec",
            "strategy",
            "mpsConfig",
            "timeSlicingConfig",
            "interval",
            "MPS",
            "Long",
            "1Gi",
            "multiUser",
            "defaultActiveThreadPercentage",
            "defaultPinnedDeviceMemoryLimit",
            "defaultPerDevicePinnedMemoryLimit",
        ]
    )
    | st.text()
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(st.sampled_from(list(KINDS)), VALUES)
def test_any_input_is_parsed_or_refused_on_one_line(kind, sharing):
    for data in forms((kind, kind), sharing):
        try:
            outcome = repr(parse_parameters(data))
        except InvalidError as error:
            outcome = str(error)
        assert len(outcome.splitlines()) == 1
