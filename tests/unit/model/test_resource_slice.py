"""What the controller keeps of a ResourceSlice."""

from dra_driver.model.kube.resource_slice import parse_device


def test_a_fault_that_comes_again_adds_no_copy_of_its_device():
    def tainted(value, time):
        taint = {"key": "gpu.nvidia.com/xid", "value": value, "effect": "NoSchedule", "timeAdded": time}
        return parse_device({"name": "gpu-0", "taints": [taint]})[0]

    first = tainted("119", "2026-01-01T00:00:00Z")
    assert tainted("119", "2026-01-02T00:00:00Z") is first
    assert tainted("79", "2026-01-01T00:00:00Z").taints[0].value == "79"
    assert first.attributes is parse_device({"name": "gpu-0"})[0].attributes
