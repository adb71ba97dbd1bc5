"""`dra-driver convert`"""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from dra_driver.cli.main import app
from dra_driver.cli.manifests.documents import parse_file
from dra_driver.cli.manifests.files import manifests_in
from dra_driver.cli.manifests.splicing import Change, splice
from dra_driver.planning.webhooks.validation import check_manifest
from tests.support import dra_driver
from tests.support.dialects import SAMPLES, deployment, hami, limit_range, ours, pod, profile, tensorfusion
from tests.support.manifests import claim, opaque, request
from tests.support.quotas import devices_of, resource_quota
from tests.support.saving import saved
from tests.support.snapshots import selects

HAMI = "hami-core-gpu.project-hami.io"
OLD = "gpu.resource.nvidia.com"


def parse_documents(text):
    return [each.value for each in parse_file(text).documents]


def convert(*documents, options=(), code=0):
    text = "---\n".join(it if isinstance(it, str) else yaml.safe_dump(it, sort_keys=False) for it in documents)
    result = CliRunner().invoke(app, ["convert", "-", *options], input=text, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    result.objects = [each for each in parse_documents(result.stdout) if each]
    return result


def test_only_what_must_change_does():
    before = """\
# The team's server.

# One replica is enough.
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}   # flow
spec:
    template:
        spec:
            schedulerName: volcano  # for the GPUs
            containers:
              - name: 'server'
                args:
                  - |
                    echo # no comment
                resources:
                    limits:
                        # In MiB.
                        volcano.sh/vgpu-memory: 2048
                        cpu: "2"   # two
            hostIPC: yes
# The end.
"""
    result = convert(before)
    name = result.objects[0]["metadata"]["name"]
    header, _, rest = result.stdout.partition("apiVersion: resource.k8s.io/v1\n")
    assert header + rest.partition("---\n")[2] == (
        before.replace("schedulerName: volcano  ", "")
        .replace("                        volcano.sh/vgpu-memory: 2048\n", "")
        .replace("# two\n", "# two\n                    claims:\n                    - name: gpu\n")
        .replace(
            "yes\n",
            "yes\n            resourceClaims:\n            - name: gpu\n"
            f"              resourceClaimTemplateName: {name}\n"
            "            tolerations:\n            - key: volcano.sh/vgpu-memory\n"
            "              operator: Exists\n              effect: NoSchedule\n",
        )
    )
    assert header == "# The team's server.\n\n"


@pytest.mark.parametrize("name", SAMPLES)
def test_its_output_is_its_own_fixed_point(name):
    once = convert(deployment(SAMPLES[name][0]))
    assert [each["kind"] for each in once.objects] == ["ResourceClaimTemplate", "Deployment"]
    assert (convert(once.stdout).stdout, convert(once.stdout).stderr) == (once.stdout, "")


def test_containers_that_share_an_anchor_each_get_their_own_claim():
    text = """\
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  containers:
  - &first
    name: a
    resources: &gpu
      limits: {nvidia.com/gpumem: 1024, cpu: 1}
  - name: b  # kept
    resources: *gpu
  - <<: *first
    name: c
"""
    result = convert(text)
    assert [it["resources"] for it in result.objects[-1]["spec"]["containers"]] == [
        {"limits": {"cpu": 1}, "claims": [{"name": name}]} for name in ("gpu", "gpu-1", "gpu-2")
    ]
    assert "name: b  # kept" in result.stdout


_TREES = st.recursive(
    st.sampled_from(["a", "#b", "c: d", "two\nlines", "", "1", "y", 1, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abcd"), inner, max_size=3),
    max_leaves=12,
)
_DOCUMENTS = st.dictionaries(st.sampled_from("abc"), _TREES, min_size=1)


@given(_DOCUMENTS, _DOCUMENTS, st.sampled_from([2, 4]))
def test_any_change_keeps_every_comment_and_the_untouched_text(old, new, indent):
    lines = yaml.safe_dump(old, indent=indent, default_style='"').splitlines()
    text = "untouched:   'x'\n" + "".join(f"{line} # c{number}.\n" for number, line in enumerate(lines))
    spliced = splice(parse_file(text), [Change({"untouched": "x"} | new)])
    assert parse_documents(spliced) == [{"untouched": "x"} | new]
    assert spliced.startswith("untouched:   'x'\n")
    assert all(f"# c{number}." in spliced for number in range(len(lines)))


def test_json_lists_and_pods_in_any_kind():
    inner = deployment(pod(hami(gpumem=1024)))["spec"]["template"]
    job = {"apiVersion": "x.example.com/v1", "kind": "Training", "metadata": {"name": "t", "namespace": "n"}}
    job["spec"] = {"roles": [{"template": inner}, {"template": inner}]}
    made, listed = convert(json.dumps({"apiVersion": "v1", "kind": "List", "items": [job]}, indent="\t")).objects
    entries = [role["template"]["spec"]["resourceClaims"] for role in listed["items"][0]["spec"]["roles"]]
    assert entries == [[{"name": "gpu", "resourceClaimTemplateName": made["metadata"]["name"]}]] * 2
    assert made["metadata"]["namespace"] == "n"


def test_what_asks_for_no_gpu_passes_as_it_is():
    unnamed = {
        "apiVersion": "x.example.com/v1",
        "kind": "Service",
        "spec": {"template": {"spec": {"containers": [{}]}}},
    }
    documents = [unnamed, pod(containers=[]), pod(resourceClaims=[{"name": "a", "source": "x"}])]
    assert convert(*documents).objects == documents


def test_a_templates_name_changes_with_its_content():
    names = {
        convert(pod(annotations=ours(memory=size))).objects[0]["metadata"]["name"] for size in ("1Gi", "2Gi", "1024Mi")
    }
    assert len(names) == 2


def test_one_error_prints_no_manifests(tmp_path):
    (tmp_path / "a.yaml").write_text(json.dumps(pod(annotations=ours(memory="1Gi"))))
    (tmp_path / "b.yaml").write_text(json.dumps(deployment(pod(annotations=ours(memory="1 GB")))))
    result = dra_driver("convert", tmp_path, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert (
        'b.yaml: error: Deployment/app: spec.template.metadata.annotations["gpu.dra-driver.dev/memory"]'
        in result.stderr
    )


def test_what_is_left_alone_is_named():
    plain = pod({"nvidia.com/gpu": 1})
    assert (convert(plain).objects, "add --with plain" in convert(plain).stderr) == ([plain], True)
    assert len(convert(plain, options=["--with", "plain"]).objects) == 2
    misplaced = deployment(pod()) | {"metadata": {"name": "d", "annotations": ours(memory="1Gi")}}
    assert "move it to the metadata of the pod's template" in convert(misplaced).stderr


def test_the_charts_values_hold(tmp_path):
    (values := tmp_path / "values.yaml").write_text("image: {tag: x}\ntranslate: {memoryUnits: {arena: 1Mi}}\n")
    assert "memory: 512Mi" in convert(pod({"aliyun.com/gpu-mem": 512}), options=["--values", str(values)]).stdout


def test_profiles_come_from_the_input_also_in_tensorfusions_form():
    theirs = profile(resources={"requests": {"vram": "3Gi"}}, replicas=2, poolName="theirs") | {
        "apiVersion": "tensor-fusion.ai/v1"
    }
    result = convert(tensorfusion(workload_profile="small"), theirs)
    assert result.objects[2] == profile(resources={"requests": {"vram": "3Gi"}}, poolName="theirs")
    assert ("memory: 3Gi" in result.stdout, "spec.replicas: is dropped" in result.stderr) == (True, True)


def test_v1beta1_claims_get_exactly():
    fields = {"deviceClassName": "gpu.nvidia.com", "count": 2}
    old = claim("c", [{"name": "gpu", **fields}]) | {"apiVersion": "resource.k8s.io/v1beta1"}
    assert convert(old).objects == [claim("c", [{"name": "gpu", "exactly": fields}])]


def test_hamis_claims_take_all_of_what_they_do_not_name():
    def converted(**amounts):
        asked = request(deviceClassName=HAMI, **({"capacity": {"requests": amounts}} if amounts else {}))
        way = convert(claim("c", [asked])).objects[0]["spec"]["devices"]["requests"][0]["exactly"]
        return way["deviceClassName"], way.get("capacity", {}).get("requests")

    assert converted(cores=20, memory="1Gi") == ("share.gpu.nvidia.com", {"compute": 20, "memory": "1Gi"})
    assert converted(memory="1Gi") == ("share.gpu.nvidia.com", {"compute": 100, "memory": "1Gi"})
    assert converted() == ("gpu.nvidia.com", None)
    shared = claim("c", [request(deviceClassName=HAMI, capacity={"requests": {"cores": 1}})])
    assert "needs DRAConsumableCapacity" in convert(shared, options=["--gates=none"], code=1).stderr


def old_parameters(kind="GpuClaimParameters", **spec):
    return {"apiVersion": f"{OLD}/v1alpha1", "kind": kind, "metadata": {"name": "old"}, "spec": spec}


def test_old_parameters_go_into_the_claim_that_names_them():
    sharing = {"strategy": "TimeSlicing", "timeSlicingConfig": {"timeSlice": "Long"}}
    inner = {
        "resourceClassName": "gpu.nvidia.com",
        "parametersRef": {"apiGroup": OLD, "kind": "GpuClaimParameters", "name": "old"},
    }
    classic = {"apiVersion": "resource.k8s.io/v1alpha2", "kind": "ResourceClaimTemplate", "metadata": {"name": "t"}}
    user = pod(resourceClaims=[{"name": "gpu", "source": {"resourceClaimTemplateName": "t"}}])
    made, new_user = convert(
        old_parameters(count=2, sharing=sharing), classic | {"spec": {"spec": inner}}, user
    ).objects
    devices = made["spec"]["spec"]["devices"]
    assert devices["requests"] == [request(count=2)]
    assert devices["config"][0]["opaque"]["parameters"]["sharing"]["timeSlicingConfig"] == {"interval": "Long"}
    assert new_user["spec"]["resourceClaims"] == [{"name": "gpu", "resourceClaimTemplateName": "t"}]
    assert "give its file too" in convert(classic | {"spec": {"spec": inner}}, code=1).stderr


def test_old_parameters_alone_or_pasted_into_a_claim():
    old = old_parameters("MigDeviceClaimParameters", profile="1g.10gb")
    assert convert(old).objects[0]["spec"]["spec"]["devices"] == {"requests": [request("1g.10gb")]}
    assert convert(claim("c", [request()], [opaque(old)])).objects[0]["spec"]["devices"]["requests"] == [
        request("1g.10gb")
    ]
    assert "remove this one" in convert(old_parameters(selector={"migEnabled": True}), code=1).stderr


def test_old_parameters_are_refused_for_a_prioritized_list_also_beside_an_empty_exactly():
    listed = {"name": "gpu", "exactly": None, "firstAvailable": [{"name": "a", "deviceClassName": "gpu.nvidia.com"}]}
    pasted = claim("c", [listed], [opaque(old_parameters(count=2))])
    assert "cannot be added to a request with firstAvailable" in convert(pasted, code=1).stderr


def test_an_old_selector_chooses_what_it_did():
    large = {"memory": {"value": "20G", "operator": "GreaterThan"}}
    recent = {"cudaComputeCapability": {"value": "8.0", "operator": "GreaterThanOrEqualTo"}}
    either = {"orExpression": [{"productName": "*t4*"}, {"andExpression": [large, recent]}]}
    (made,) = convert(old_parameters(selector={"andExpression": [{"migEnabled": False}, either]})).objects
    expression = made["spec"]["spec"]["devices"]["requests"][0]["exactly"]["selectors"][0]["cel"]["expression"]

    def chooses(name, memory, capability):
        attributes = {"productName": {"string": name}, "cudaComputeCapability": {"version": capability}}
        return selects(expression, {"attributes": attributes, "capacity": {"memory": {"value": memory}}})

    gpus = [
        ("Tesla T4", "15Gi", "7.5.0"),
        ("V100", "32Gi", "7.0.0"),
        ("A100", "40Gi", "8.0.0"),
        ("A2", "15Gi", "8.6.0"),
    ]
    assert [chooses(*gpu) for gpu in gpus] == [True, False, True, False]


def test_a_selector_of_a_later_kind_is_let_through_unless_it_must_be_rewritten():
    later = claim("c", [request(deviceClassName="nic.example.com", selectors=[{"later": {}}])])
    assert check_manifest(later, "gpu.nvidia.com") == []
    theirs = claim("c", [request(deviceClassName=HAMI, selectors=[{"later": {"driver": HAMI}}])])
    assert "selectors[0].cel: is required" in convert(theirs, code=1).stderr


def custom(api_version, kind, spec, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", **metadata}, "spec": spec}


ASKING = pod(hami(gpu=1, gpumem=5000))
LIMITS = {"resources": {"limits": hami(gpumem=5000)}}
KSERVE = "serving.kserve.io/v1beta1", "InferenceService"
STANDARD = {"serving.kserve.io/deploymentMode": "Standard"}


FRACTION = {"annotations": {"gpu-fraction": "0.5"}}


@pytest.mark.parametrize(
    ("manifest", "field", "why"),
    [
        (custom(*KSERVE, {"predictor": {"model": LIMITS}}), "spec.predictor.model.resources.limits", "on Knative"),
        (custom(*KSERVE, {"predictor": ASKING["spec"]}), "spec.predictor.containers[0]", "on Knative"),
        (custom(*KSERVE, {"predictor": {"model": LIMITS}}, annotations=STANDARD), "predictor.model", "no place"),
        (custom(*KSERVE, {"predictor": {}}, annotations=ours(memory="1Gi")), "metadata.annotations", "on Knative"),
        (custom("serving.knative.dev/v1", "Service", {"template": ASKING}), "spec.template.spec", "Knative refuses"),
        (custom("a.example.com/v1", "ClusterRuntime", {"template": ASKING}), "spec.template.spec", "no namespace"),
        (custom("a.example.com/v1", "Runtime", ASKING["spec"]), "spec.containers[0]", "no place"),
        (custom("a.example.com/v1", "Model", {"resources": {"nvidia.com/mig-1g.10gb": 1}}), "mig-1g.10gb", "no place"),
        (custom("a.example.com/v1", "Spark", {"gpu": {"name": "nvidia.com/gpu", "quantity": 1}}), "gpu.name", "plain"),
        (custom("a.example.com/v1", "Flow", {"patch": json.dumps(LIMITS)}), "spec.patch", "no place"),
        (custom("v1", "POD", {"containers": [{}]}, annotations=ours(memory="1Gi")), "metadata.annotations", "no place"),
        (custom("a.example.com/v1", "Flow", {"patch": '{"nvidia.com/gpu" : 1}'}), "spec.patch", "no place"),
        (custom("a.example.com/v1", "Flow", {"manifest": 'gpu-fraction: "0.5"'}), "spec.manifest", "no place"),
        (custom("a.example.com/v1", "Flow", {"manifest": yaml.safe_dump(ours(memory="1Gi"))}), "manifest", "no place"),
        (custom("apps/v1", "Deployment", {"template": {"metadata": FRACTION}}), "gpu-fraction", "no place"),
        (custom("v1", "ConfigMap", None) | {"data": {"job": yaml.safe_dump(ASKING)}}, "data.job", "no place"),
    ],
)
def test_a_request_that_cannot_be_converted_is_left_as_it_is_and_named(manifest, field, why):
    result = convert(manifest)
    assert result.objects == [manifest]
    assert all(words in result.stderr for words in (field, why, "use the webhook")), result.stderr


@given(
    st.lists(st.sampled_from(["spec", "template", "containers", "workers", 0]), max_size=5),
    st.sampled_from([LIMITS, ASKING]),
)
def test_no_request_at_any_place_goes_unmentioned(location, asking):
    for key in location:
        asking = [asking] if key == 0 else {key: asking}
    result = convert(custom("a.example.com/v1", "Thing", {"part": asking}))
    assert ("nvidia.com/gpumem: " in result.stdout) == ("nvidia.com/gpumem" in result.stderr)
    assert ("nvidia.com/gpumem: " in result.stdout) != ("memory: 5000Mi" in result.stdout)


def test_the_advice_for_a_kserve_model_and_for_kueues_quota_is_their_own():
    components = {"predictor": {"model": {"modelFormat": {}}, **FRACTION}, "transformer": ASKING["spec"]}
    said = convert(custom(*KSERVE, components, annotations=STANDARD)).stderr
    assert ("use the webhook" in said, "move it" in said) == (True, False)
    quota = {"flavors": [{"resources": [{"name": "nvidia.com/gpu", "nominalQuota": 8}]}]}
    said = convert(custom("kueue.x-k8s.io/v1beta2", "ClusterQueue", {"resourceGroups": [quota]})).stderr
    assert ("deviceClassMappings" in said, "use the webhook" in said) == (True, False)


def test_what_only_mentions_gpus_gets_no_warning():
    placed = {"nodeSelector": hami(gpu="true"), "tolerations": [{"key": "nvidia.com/gpu"}], "limits": hami(gpu=0)}
    everywhere = {"name": "app", "annotations": ours(memory="1Gi")}  # as from Kustomize's commonAnnotations
    app = deployment(pod(annotations=ours(memory="1Gi"))) | {"metadata": everywhere}
    assert (
        convert(
            custom("a.example.com/v1", "Thing", placed), custom("v1", "Service", {}) | {"metadata": everywhere}, app
        ).stderr
        == ""
    )


def test_kserves_own_containers_are_converted_where_it_does_not_use_knative():
    predictor = {"minReplicas": 1, "annotations": hami(use_gputype="L4"), **ASKING["spec"]}
    result = convert(custom(*KSERVE, {"predictor": predictor}, annotations=STANDARD))
    converted = result.objects[1]["spec"]["predictor"]
    assert converted.keys() == {"minReplicas", "containers", "resourceClaims", "tolerations"}
    assert ("(?i)L4" in result.stdout, result.stderr) == (True, "")


def test_the_tolerations_of_the_removed_resources_stay():
    def keys(*given):
        converted = convert(pod(hami(gpu=1, gpumem=1, gpucores=0), tolerations=list(given))).objects[1]
        return [each.get("key") for each in converted["spec"]["tolerations"]]

    assert keys() == keys({"key": "nvidia.com/gpu", "operator": "Exists"}) == ["nvidia.com/gpu", "nvidia.com/gpumem"]
    assert keys({"operator": "Exists"}) == [None]


def test_ray_is_told_how_many_gpus_each_group_has():
    two = pod(hami(gpu=2, gpumem=5000))
    groups = [{}, {"rayStartParams": {"num-gpus": "1"}}, {"resources": {"CPU": "4"}}]
    cluster = {"headGroupSpec": {"template": pod()}, "workerGroupSpecs": [{"template": two, **it} for it in groups]}
    converted = convert(custom("ray.io/v1", "RayJob", {"rayClusterSpec": cluster})).objects[1]["spec"]["rayClusterSpec"]
    assert converted["headGroupSpec"] == cluster["headGroupSpec"]
    assert [(it.get("rayStartParams"), it.get("resources")) for it in converted["workerGroupSpecs"]] == [
        ({"num-gpus": "2"}, None),
        ({"num-gpus": "1"}, None),
        (None, {"CPU": "4", "GPU": "2"}),
    ]


def test_quotas_and_limit_ranges_on_the_old_resources_are_named():
    hard = {
        "requests.nvidia.com/gpu": 0,
        "requests.volcano.sh/vgpu-memory": 1,
        "cpu": 1,
        devices_of("gpu.nvidia.com"): 1,
    }
    said = convert(resource_quota(hard), limit_range(max=hami(gpu=1) | {"cpu": 1})).stderr.splitlines()
    assert [line.split(": ")[3] for line in said] == [
        'spec.hard["requests.volcano.sh/vgpu-memory"]',
        'spec.limits[0].max["nvidia.com/gpu"]',
    ]


@given(saved([deployment(SAMPLES["hami"][0]), SAMPLES["kai"][0], pod()]))
def test_a_file_converts_as_the_clean_one_however_it_was_saved(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "saved").write_bytes(content)
    result = CliRunner().invoke(app, ["convert", str(path)], catch_exceptions=False)
    found = manifests_in(parse_file(result.stdout))
    wanted = convert(deployment(SAMPLES["hami"][0]), SAMPLES["kai"][0], pod()).objects
    assert found == wanted
    assert "laid out anew" not in result.stderr


def test_a_pods_choice_of_packing_or_spreading_is_kept():
    choice = {"hami.io/node-scheduler-policy": "spread", "hami.io/gpu-scheduler-policy": "binpack"}
    result = convert(pod(hami(gpumem=3000), choice))
    (converted,) = (each for each in result.objects if each["kind"] == "Pod")
    assert converted["metadata"]["annotations"] == choice
    assert "ignored" not in result.stderr
