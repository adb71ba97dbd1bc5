import pytest

from dra_driver.planning.recovery.other_drivers import (
    OtherDriverSigns,
    PodDevices,
    is_gpu_plugin_socket,
    reasons_to_yield,
)


@pytest.mark.parametrize(
    ("resource", "is_gpu"),
    [
        *((f"nvidia.com/{name}", True) for name in ("gpu", "gpu.shared", "gpumem", "gpu-10gb", "mig-1g.10gb")),
        *((name, True) for name in ("volcano.sh/vgpu-number", "volcano.sh/gpu-memory", "aliyun.com/gpu-mem")),
        *((name, False) for name in ("nvidia.com/hostdev", "amd.com/gpu", "gpu.intel.com/i915", "cpu")),
    ],
)
def test_only_nvidia_gpus_count(resource, is_gpu):
    assert bool(reasons_to_yield(OtherDriverSigns(allocatable={resource: "1k"}))) == is_gpu
    assert bool(reasons_to_yield(OtherDriverSigns(pods=(PodDevices("a/b", frozenset([resource])),)))) == is_gpu
    assert not reasons_to_yield(OtherDriverSigns(allocatable={resource: "0"}))


def test_knows_the_sockets_of_nvidias_and_gkes_device_plugins():
    assert all(map(is_gpu_plugin_socket, ["nvidia-gpu.sock", "nvidia-mig-1g.5gb.sock", "nvidiaGPU-1700000000.sock"]))
    assert not any(map(is_gpu_plugin_socket, ["kubelet.sock", "nvidia.com_hostdev.sock"]))


def test_names_the_pods_that_nvidias_plugin_prepared_and_not_those_that_this_one_did():
    def prepared(uid):
        return PodDevices(f"ns/pod-{uid}", cdi_ids=frozenset([f"k8s.gpu.nvidia.com/claim={uid}-gpu-0"]))

    pods = tuple(map(prepared, ["a", "b", "c", "d", "e", "ab"]))
    assert not reasons_to_yield(OtherDriverSigns(pods=pods))
    (reason,) = reasons_to_yield(OtherDriverSigns(pods=pods, nvidia_claims=frozenset("abcde")))
    assert "(ns/pod-a, ns/pod-b, ns/pod-c and 2 more)" in reason
