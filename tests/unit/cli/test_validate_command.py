"""`dra-driver validate`, with no cluster. tests/translation holds it to a real one."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from dra_driver.cli.main import app
from dra_driver.model.api.pool import GpuPool
from dra_driver.model.common.decoding import decode
from tests.support import dra_driver
from tests.support.dialects import SAMPLES, deployment, hami, ours, pod, profile
from tests.support.gpus import states
from tests.support.manifests import claim, pool, request

SHARE = pod(annotations=ours(memory="10Gi"))


def validate(*documents, options=()):
    text = "---\n".join(it if isinstance(it, str) else yaml.safe_dump(it) for it in documents)
    return CliRunner().invoke(app, ["validate", "-", *options], input=text, catch_exceptions=False)


def queued(template):
    spec = {"template": template | {"spec": template["spec"] | {"restartPolicy": "Never"}}}
    spec["template"] = {key: spec["template"][key] for key in ("metadata", "spec")}
    metadata = {"name": "j", "labels": {"kueue.x-k8s.io/queue-name": "q"}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (deployment(pod(annotations=ours(memory="10GB"))), 'spec.template.metadata.annotations["gpu.dra-driver.dev/'),
        (pod(hami(gpucores=150)), "must be from 0 to 100"),
        (pod(annotations=ours(memroy="1Gi", profile="elsewhere")), 'did you mean "memory"?'),
        (pod(annotations={"gpu.dra-driver.dev/compute": 25}), "must be text, not 25; put it in quotes"),
        (yaml.safe_dump(claim("c", [request(name="HERE")])).replace("HERE", "n"), "not false; put it in quotes"),
        (claim("c", [request(capacty={})]), 'capacty: unknown field; did you mean "capacity"?'),
        (claim("c", [request(count="2")]), "write 2 without quotes"),
        (claim("c", [request(selectors=[{"cel": {"expression": "a = 1"}}])]), "is not valid CEL"),
        (claim("c", [request()]) | {"apiVersion": "resource.k8s.io/v1beta1"}, "use resource.k8s.io/v1"),
        (deployment(pod()) | {"apiVersion": "v1"}, "use apps/v1"),
        (deployment(pod()) | {"kind": "Deploymnet"}, 'did you mean "Deployment"?'),
        (pod(hami(gpu=2, gpumem=1000)), "cannot promise"),
        (queued(SHARE), "Kueue manages this pod"),
    ],
)
def test_it_fails_and_names_the_cause(manifest, cause):
    result = validate(manifest)
    assert (result.exit_code, cause in result.stdout, ": ok" in result.stdout) == (1, True, False), result.stdout


@pytest.mark.parametrize("name", SAMPLES)
def test_each_dialect_passes(name):
    result = validate(deployment(SAMPLES[name][0]), options=["--gates=all"])
    assert (result.exit_code, "runs only on those" in result.stdout) == (0, False), result.stdout


def test_it_assumes_no_gate_and_says_what_a_share_then_needs():
    unsure = validate(SHARE)
    assert (unsure.exit_code, "is refused unless the cluster has such a pool" in unsure.stdout) == (0, True)
    assert validate(SHARE, pool(["Share"], share={"slots": 4})).stdout == "-: ok (2 objects)\n"
    assert validate(SHARE, options=["--gates=DRAConsumableCapacity"]).stdout == "-: ok (1 object)\n"


def test_a_profile_comes_from_the_input_or_gets_a_warning():
    manifest = pod(annotations=ours(profile="small"))
    assert 'needs the WorkloadProfile "small"' in validate(manifest).stdout
    assert validate(manifest, profile(gpuCount=2)).stdout == "-: ok (2 objects)\n"


def test_a_pool_from_before_the_limits_still_loads_and_selects():
    stored = pool(gpus={"models": [*(f"*z{number}*" for number in range(300)), "*h100*"]})
    assert "at most 256 entries" in validate(stored).stdout
    assert [decode(GpuPool, stored).selects_gpu(each.gpu) for each in states("h100:1,l4:1")] == [True, False]


def test_the_pods_of_a_kserve_model_are_checked_as_the_webhook_would():
    model = {"model": {"resources": {"limits": {"nvidia.com/gpumem": "1.5"}}}}
    service = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "metadata": {"name": "m"}}
    text = json.dumps(service | {"spec": {"predictor": model}})
    assert '"1.5" is not' in dra_driver("validate", "--gates=all", "-", input=text, check=False).stdout


@pytest.mark.parametrize("driver", ["gpu.nvidia.com", "other.example.com"])
def test_a_config_for_no_request_is_reported_once(driver):
    config = {"requests": ["nope"], "opaque": {"driver": driver, "parameters": {}}}
    said = dra_driver("validate", "-", input=json.dumps(claim("c", [request()], [config])), check=False).stdout
    assert said.count('there is no request "nope"') == 1
