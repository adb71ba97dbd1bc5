"""What a namespace brings with it: renamed and shared resources, KAI's annotations, LimitRanges and mistakes."""

from dataclasses import replace

import pytest

from dra_driver.model.api.gpu_resources import is_gpu_resource
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.names import MEMORY_QUOTA
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.limit_ranges import bounds_of
from tests.support.dialects import H100, MISPLACED, container, context, hami, limit_range, ours, pod
from tests.support.translation import Admitted, refusal

RENAMED = {"resourceNames": {"example.com/count": "nvidia.com/gpu", "example.com/vram": "nvidia.com/gpumem"}}


def kai(**settings):
    return {f"nvidia.com/container.{key.replace('__', '.').replace('_', '-')}": it for key, it in settings.items()}


def test_renamed_resources_are_read_as_the_usual_ones_and_removed_by_their_own_names():
    manifest = pod({"example.com/count": "2", "example.com/vram": "2000"})
    found = Admitted(manifest, **RENAMED)
    assert found.claims == Admitted(pod(hami(gpu=2, gpumem=2000))).claims
    assert found.pod["spec"]["containers"][0]["resources"]["limits"] == {MEMORY_QUOTA: "4000Mi"}
    assert mutation.original(found.pod)["spec"]["containers"] == manifest["spec"]["containers"]
    assert Admitted(pod({"example.com/count": "1"}), **RENAMED).ways == [{"deviceClassName": "gpu.nvidia.com"}]
    assert 'limits["example.com/vram"]: "1.5" is not' in refusal(pod({"example.com/vram": "1.5"}), **RENAMED)
    with pytest.raises(InvalidError, match="no dialect reads"):
        context(resourceNames={"a.io/b": "nvidia.com/gpumemory"})


@pytest.mark.parametrize(
    "name",
    [
        "nvidia.com/gpualloc",
        "nvidia.com/gpu-a100",
        "nvidia.com/a100",
        "tencent.com/vcuda-core",
        "gpu.dra-driver.dev/memory",
    ],
)
def test_a_gpu_resource_that_no_dialect_reads_is_named_also_by_itself(name):
    found = Admitted(pod({name: "2"}))
    assert (found.claims, name in found.warnings, "translate.resourceNames" in found.warnings) == ([], True, True)


def test_a_replica_of_the_device_plugin_is_an_equal_part():
    def shared(count, **settings):
        return Admitted(pod({"nvidia.com/gpu.shared": str(count)}), **settings)

    assert (shared(1).amounts, "translate.replicas" in shared(1).warnings) == ([{"memory": "20389Mi"}], True)
    assert (shared(3, replicas=10).amounts, shared(3, replicas=10).warnings) == ([{"memory": "24467Mi"}], "")
    assert (shared(2, replicas=2).amounts, shared(0).claims) == ([None], [])
    assert "more than the 4 replicas" in refusal(pod({"nvidia.com/gpu.shared": "5"}))


def test_a_shared_mig_name_is_part_of_a_partition_or_else_all_of_one():
    manifest = pod({"nvidia.com/mig-1g.10gb.me.shared": "1"})
    part = Admitted(manifest, replicas=2)
    chosen = [part.selects(productName=H100.model, **device) for device in ({"profile": "1g.10gb+me"}, {})]
    assert (part.amounts, chosen) == ([{"memory": "4992Mi"}], [True, False])
    whole = Admitted(manifest, replicas=2, gpus=[replace(H100, offers=("MIG",))])
    assert (whole.ways[0]["deviceClassName"], "gets all of a partition" in whole.warnings) == ("mig.nvidia.com", True)


def test_volcanos_older_resources():
    assert Admitted(pod({"volcano.sh/gpu-number": "2"})).ways == [{"deviceClassName": "gpu.nvidia.com", "count": 2}]
    mixed = pod({"volcano.sh/gpu-number": "1", "volcano.sh/vgpu-memory": "100"})
    assert (Admitted(mixed).amounts, Admitted(mixed).warnings) == ([{"memory": "100Mi"}], "")


def test_kais_annotations_for_each_container():
    annotations = kai(a__gpu_memory__request="4Gi", a__gpu_compute__request="0.25", b__gpu_memory__limit="1Gi")
    annotations |= kai(a__gpu_compute__mode="sm-sharing")
    found = Admitted(pod(annotations=annotations, containers=[container(name) for name in "abc"]))
    assert (found.uses, found.charge, found.warnings) == ({"a": ["gpu"], "b": ["gpu-1"], "c": []}, "5Gi", "")
    assert found.amounts == [{"memory": "4Gi", "compute": "25"}]
    assert found.parameters == [
        {"kind": "GpuConfig", "sharing": {"strategy": "MPS"}},
        {"kind": "ShareConfig", "limits": {"compute": 100}},
    ]
    limited = {"gpu-fraction": "0.25", "kai.scheduler/container.main.gpu-memory.portion.limit": "0.5"}
    assert Admitted(pod(annotations=limited)).amounts == [{"memory": "40779Mi"}]


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        (kai(mian__gpu_memory__request="1Gi"), 'did you mean "main"?'),
        (kai(main__gpu_memory__requests="1Gi"), 'did you mean "gpu-memory.request"?'),
        (kai(main__gpu_memory__request="2Gi", main__gpu_memory__limit="1Gi"), "less than the request"),
        (kai(main__gpu_compute__mode="sm-sharing"), "needs nvidia.com/container.main.gpu-memory.request"),
    ],
)
def test_kais_refusals(annotations, cause):
    assert cause in refusal(pod(annotations=annotations))


@pytest.mark.parametrize(("manifest", "place"), MISPLACED)
def test_a_setting_in_the_wrong_place_gets_a_warning(manifest, place):
    said = Admitted(manifest).warnings
    assert (said.count("has no effect"), place in said) == (1, True)


@pytest.mark.parametrize(
    "manifest",
    [
        pod(hami(gpumem=1) | {"nvidia.com/hostdev": "1", "amd.com/gpu": "1"}),
        pod(hami(gpumem=1), labels={"nvidia.com/gpu": "true", "gpu-memory": "large"}),
        pod(hami(gpumem=1), hami(gpumem=1)),
        pod({"nvidia.com/mig-1g.10gb": "1", "nvidia.com/gpu": "0"}),
        pod({"aliyun.com/gpu-mem": "2"}, labels={"aliyun.com/gpu-count": "2"}),
        pod(annotations=ours(memory="1Gi"), labels=ours(memory="1Gi")),
    ],
)
def test_a_right_one_gets_none(manifest):
    assert Admitted(manifest).warnings == ""


def bounds(*arguments, **entry):
    return {"bounds": bounds_of(limit_range(*arguments, **entry), is_gpu_resource)}


def test_under_a_limit_range_a_pod_keeps_zeros_and_is_admitted_alike_a_second_time():
    limited = bounds(max=hami(gpu=1) | {"cpu": "1"})
    manifest = pod(containers=[container("a", hami(gpu=1, gpumem=1)), container("b")])
    once = Admitted(manifest, **limited).pod
    assert [each["resources"]["limits"]["nvidia.com/gpu"] for each in once["spec"]["containers"]] == ["0", "0"]
    assert Admitted(once, **limited).pod == once
    applied = once | {"spec": once["spec"] | {"containers": [*once["spec"]["containers"]]}}
    resources = once["spec"]["containers"][0]["resources"]
    again = resources | {"limits": resources["limits"] | hami(gpu=1, gpumem=1)}
    applied["spec"]["containers"][0] = once["spec"]["containers"][0] | {"resources": again}
    assert mutation.updated(applied, once, context(**limited)) == once


def test_a_pods_maximum_is_of_what_runs_at_one_time():
    def asking(*names):
        return [container(name, hami(gpu=1, gpumem=1)) for name in names]

    limited = bounds("Pod", max=hami(gpu=1))
    assert Admitted(pod(containers=asking("a"), initContainers=asking("b", "c")), **limited).claims
    together = pod(annotations=ours(containers="a,b"), containers=[container("a"), container("b")])
    assert Admitted(together, **limited).claims
    assert "the pod would get 2" in refusal(pod(containers=asking("a", "b")), **limited)


@pytest.mark.parametrize(
    ("annotations", "most"),
    [
        (ours(mig="1g.10gb", count=3), {"nvidia.com/mig-1g.10gb": "1"}),
        (ours(tflops=900, memory="1Gi"), hami(gpucores=10)),
        (ours(memory="90%"), hami(gpumem_percentage=10)),
    ],
)
def test_a_maximum_holds_for_the_same_measure_in_other_words(annotations, most):
    assert "allows a Container at most" in refusal(pod(annotations=annotations), **bounds(max=most))
