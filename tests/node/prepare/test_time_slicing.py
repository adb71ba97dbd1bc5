import pynvml

from tests.support.manifests import gpu_config, time_slicing


def test_each_length_is_set_and_what_was_found_is_restored(make_node, tools):
    node = make_node("l4:2", tools=tools)
    node.smi("compute-policy -i 1 --set-timeslice 2")
    node.smi("-i 1 -c EXCLUSIVE_PROCESS")
    before = node.hardware()
    for length in ("Default", "Short", "Medium", "Long"):
        claim = node.allocate("gpu-1", config=[time_slicing(length)])
        node.prepare(claim)
        assert f"Timeslice       {length}" in node.smi("compute-policy -i 1 -l")
        assert node.hardware() == [before[0], before[1] | {"timeSlice": length, "computeMode": "DEFAULT"}]
        node.unprepare(claim)
        assert (node.hardware(), node.leftovers()) == (before, {})


def test_nothing_is_set_unless_asked(make_node):
    node = make_node("l4:1")
    (node.paths.driver_root / "usr/bin/nvidia-smi").unlink()
    for config in ([], [gpu_config()]):
        claim = node.allocate("gpu-0", config=config)
        node.prepare(claim)
        node.unprepare(claim)
    assert node.field("time_slice_calls") == 0
    assert "nvidia-smi is not under the driver root" in node.refuse(
        node.allocate("gpu-0", config=[time_slicing("Long")])
    )


def test_a_time_slice_that_cannot_be_read_is_not_taken_for_the_default(make_node, tools):
    node = make_node("l4:1", tools=tools)
    node.smi("compute-policy -i 0 --set-timeslice 2")
    node.machine.inject("get_time_slice", code=pynvml.NVML_ERROR_UNKNOWN, times=2)
    assert "cannot read the time slice of gpu-0" in node.refuse(node.allocate("gpu-0", config=[time_slicing("Long")]))


def test_a_gpu_with_no_time_slice_serves_plain_claims_and_refuses_a_length(make_node, tools):
    node = make_node("l4:1,p4:1", tools=tools)
    plain = node.allocate("gpu-1")
    node.prepare(plain)
    node.unprepare(plain)
    assert node.field("time_slice_calls", gpu=1) == 0

    error = node.refuse(node.allocate("gpu-0", "gpu-1", config=[time_slicing("Long")]))
    assert f"gpu-1 (Tesla P4, {node.hardware()[1]['uuid']}) to Long: Not Supported" in error

    default = node.allocate("gpu-1", config=[gpu_config({"strategy": "TimeSlicing"})])
    node.prepare(default)
    node.unprepare(default)
    assert not node.leftovers()
