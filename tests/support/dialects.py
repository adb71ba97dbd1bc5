"""Pods that ask for GPUs in each system's words."""

from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.decoding import decode
from dra_driver.planning.translation.fleet import GpuKind, fleet_of
from dra_driver.planning.translation.pods import TranslationContext
from tests.support.manifests import DRIVER

PROFILES = ("1g.10gb", "1g.10gb+me", "1g.20gb", "2g.20gb", "3g.40gb", "7g.80gb")
SIZES = (9984, 9984, 20096, 20096, 40448, 80896)
H100 = GpuKind("NVIDIA H100 80GB HBM3", 81559, 989, "", profiles=PROFILES, partitions_mib=SIZES)
L4 = GpuKind("NVIDIA L4", 23034, 121, "", offers=("Whole", "Share"))


def container(name="main", limits=None, **fields):
    return {"name": name, "image": "none"} | ({"resources": {"limits": limits}} if limits else {}) | fields


def pod(limits=None, annotations=None, labels=None, name="job", **spec):
    metadata = {key: it for key, it in {"name": name, "annotations": annotations, "labels": labels}.items() if it}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container(limits=limits)]} | spec,
    }


def prefixed(prefix, values):
    return {prefix + key.replace("_", "-"): str(value) for key, value in values.items()}


def ours(**values):
    return prefixed("gpu.dra-driver.dev/", values)


def hami(**values):
    return prefixed("nvidia.com/", values)


def volcano(**values):
    return prefixed("volcano.sh/vgpu-", values)


def tensorfusion(**values):
    return pod(annotations=prefixed("tensor-fusion.ai/", values), labels={"tensor-fusion.ai/enabled": "true"})


def deployment(made_of, replicas=1, name="app"):
    metadata = {key: value for key, value in made_of["metadata"].items() if key != "name"}
    template = {"metadata": metadata | {"labels": metadata.get("labels", {}) | {"app": name}}, "spec": made_of["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def profile(name="small", **spec):
    return {
        "apiVersion": "gpu.dra-driver.dev/v1alpha1",
        "kind": "WorkloadProfile",
        "metadata": {"name": name},
        "spec": spec,
    }


def limit_range(kind="Container", **entry):
    spec = {"limits": [{"type": kind, **entry}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "gpus"}, "spec": spec}


def context(gpus=(H100,), pools=(), profiles=None, has_capacity=True, round_up_shares=False, bounds=(), **settings):
    settings = decode(TranslationSettings, settings)
    specs = {name: decode(ProfileSpec, spec) for name, spec in (profiles or {}).items()}
    fleet = fleet_of(gpus, pools, settings.models, has_capacity=has_capacity)
    return TranslationContext(
        DRIVER, settings, fleet, specs.get, round_up_shares=round_up_shares, bounds=lambda _: bounds
    )


# What each gets of an H100, for each of its devices: (MiB, percent), a MIG profile, or all of it.
SAMPLES = {
    "annotations": (pod(annotations=ours(memory="10Gi", compute=25)), [(10240, 25)]),
    "tflops": (pod(annotations=ours(memory="25%", tflops=100, model="H100")), [(20260, 11)]),
    "partition": (pod(annotations=ours(mig="2g.20gb", strategy="MPS")), ["2g.20gb"]),
    "hami": (pod(hami(gpu=2, gpumem="5k", gpucores=20), schedulerName="hami-scheduler"), [(5000, 20)] * 2),
    "hami-percent": (pod(hami(gpumem_percentage=10)), [(8104, 0)]),
    "hami-type": (pod(hami(gpu=1), hami(use_gputype="v100,h10")), ["whole"]),
    "hami-mig": (pod(hami(gpumem=12000), hami(vgpu_mode="mig")), ["1g.20gb"]),
    "volcano": (pod(volcano(number=1, memory=6000, cores=15), schedulerName="volcano"), [(6000, 15)]),
    "arena": (pod({"aliyun.com/gpu-mem": "3", "aliyun.com/gpu-core.percentage": "10"}), [(3072, 10)]),
    "instaslice": (pod({"nvidia.com/mig-1g.10gb": "2"}), ["1g.10gb"] * 2),
    "das": (pod({"mig.das.com/1g.10gb-plus-me": "1"}, schedulerName="das-scheduler"), ["1g.10gb+me"]),
    "nos": (pod({"nvidia.com/gpu-4gb": "1"}), [(4096, 0)]),
    "kai": (pod(annotations={"gpu-fraction": "0.2"}, schedulerName="kai-scheduler"), [(16208, 0)]),
    "kai-memory": (pod(annotations={"gpu-memory": "1500"}), [(1500, 0)]),
    "kai-container": (pod(annotations={"nvidia.com/container.main.gpu-memory.request": "4Gi"}), [(4096, 0)]),
    "volcano-older": (pod({"volcano.sh/gpu-memory": "2048"}, schedulerName="volcano"), [(2048, 0)]),
    "shared": (pod({"nvidia.com/gpu.shared": "1"}), [(20260, 0)]),
    "tensorfusion": (tensorfusion(vram_limit="2Gi", tflops_request=50, tflops_limit=200, qos="high"), [(2048, 6)]),
}

# Each with where it belongs.
MISPLACED = [
    (pod(hami(gpu=1), hami(gpumem=2000)), "resources.limits"),
    (pod(annotations=hami(gpu=1)), "resources.limits"),
    (pod(annotations=volcano(memory=2000)), "resources.limits"),
    (pod(annotations={"aliyun.com/gpu-mem": "2"}), "resources.limits"),
    (pod(hami(gpu=1), labels=hami(gpucores=20)), "resources.limits"),
    (pod(labels=ours(memory="1Gi")), "metadata.annotations"),
    (pod(labels={"gpu-fraction": "0.5"}), "metadata.annotations"),
    (pod(hami(gpumem=1), labels=hami(use_gputype="L4")), "metadata.annotations"),
    (pod(annotations={"tensor-fusion.ai/vram-request": "1Gi"}), "the label tensor-fusion.ai/enabled"),
    (pod(annotations=hami(use_gputype="L4"), resourceClaims=[{"name": "own", "resourceClaimName": "c"}]), "a selector"),
]
