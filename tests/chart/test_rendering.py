import json
import re
import tomllib

import pytest
import yaml
from typer.main import get_command

from dra_driver.cli.main import app
from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS
from dra_driver.sandbox.models import models
from tests.support import REPOSITORY
from tests.support.helm import CHART, NAMESPACE, VERSIONS, helm, objects, render

ONE_NODE = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "gpus", "operator": "Exists"}]}]}
# As a user of NVIDIA's chart would have them.
NVIDIAS = {
    "nvidiaDriverRoot": "/run/nvidia/driver/",
    "nvidiaCDIHookPath": "/usr/local/nvidia/toolkit/nvidia-cdi-hook",
    "gpuResourcesEnabledOverride": True,
    "resources": {"gpus": {"enabled": True}, "computeDomains": {"enabled": False}},
    "featureGates": {"MPSSupport": True, "TimeSlicingSettings": True, "DynamicMIG": True},
    "consumableShares": 4,
    "logVerbosity": "6",
    "image": {"repository": "registry.example/gpu", "tag": "v1", "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "pull"}],
    "controller": {"affinity": None, "priorityClassName": "", "containers": {"computeDomain": {"env": []}}},
    "webhook": {"enabled": True, "failurePolicy": "Fail", "replicas": 3, "containerPort": 443},
    "kubeletPlugin": {
        "kubeletPluginsDirectoryPath": "/data/kubelet/plugins/",
        "kubeletRegistrarDirectoryPath": "/data/kubelet/plugins_registry",
        "tolerations": [{"operator": "Exists"}],
        "nodeSelector": {"team": "ml"},
        "metrics": {
            "enabled": True,
            "gpuHttpEndpoint": ":9400",
            "computeDomainHttpEndpoint": ":8081",
            "metricsPath": "/m",
        },
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ONE_NODE}},
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
        "containers": {"gpus": {"env": [{"name": "A", "value": "b"}], "healthcheckPort": -1}},
    },
}
SECRET = {"mode": "secret", "secret": {"name": "mine", "caBundle": "Y2E="}}
API_SERVER = [{"ipBlock": {"cidr": "192.0.2.0/28"}}]
VARIANTS = {
    "defaults": {},
    "nvidias": NVIDIAS,
    "simulated": {"simulate": {"gpus": "h100:2,a100-40+mig"}, "webhook": {"enabled": False}},
    "unwatched": {
        "kubeletPlugin": {"metrics": {"enabled": False}, "containers": {"gpus": {"healthcheckPort": 0}}},
        "controller": {"metrics": {"enabled": False}},
        "monitoring": {"dashboard": {"enabled": False}},
    },
    "secret": {"webhook": {"tls": SECRET}, "image": {"digest": f"sha256:{'0' * 64}"}, "priorityQuota": True},
    "cert-manager": {"webhook": {"tls": {"mode": "cert-manager"}}, "deviceClasses": {"create": False}},
    "renamed": {
        "driverName": "gpu.example.com",
        "nameOverride": "x" * 63,
        "pools": {"a.b": {"gpus": {"models": ["a: 'b' #c"]}}, "empty": {}, "off": None},
        "serviceAccount": {"name": "own", "annotations": {"a": "1"}},
        "kubeletPlugin": {"networkPolicy": {"enabled": True}, "podAnnotations": {"note": "a: b\nc"}},
        "controller": {
            "networkPolicy": {"enabled": True, "apiServer": API_SERVER},
            "podSecurityContext": {"runAsUser": 1000660000},
        },
    },
    "odd paths": {"nvidiaDriverRoot": "/a: #b", "kubeletPlugin": {"kubeletPluginsDirectoryPath": '/x, "y"/plugins'}},
}


def pod_of(rendered, name):
    return rendered["Deployment" if name == "controller" else "DaemonSet", name]["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_lints_renders_alike_and_is_accepted(cluster, values):
    for major in VERSIONS:
        helm("lint", "--strict", CHART, values=values, major=major)
        assert render(values, major=major) == render(values, major=major)
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    # A dry run stores no account, which the test's pod needs.
    rendered = objects(values, "--skip-tests")
    ours = [each for each in rendered.values() if not each["apiVersion"].startswith("cert-manager.io")]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": ours})
    result = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", input=listed)
    assert (len(result.stdout.splitlines()), result.stderr) == (len(ours), "")


@pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)
def test_the_commands_take_the_arguments_that_the_chart_gives(values):
    pods = [each["spec"]["template"]["spec"] for each in objects(values).values() if "template" in each.get("spec", ())]
    for container in (each for pod in pods for each in [*pod.get("initContainers", ()), *pod["containers"]]):
        name, *arguments = container["args"]
        needed = {"controller": ["--namespace=n"], "mps-supervisor": []}.get(name, ["--node-name=n"])
        parsed = get_command(app).commands[name].make_context(name, [*arguments, *needed]).params
        if name != "simulate-gpus":
            assert parsed["driver_name"] == values.get("driverName", "gpu.nvidia.com")


def test_nothing_in_the_templates_depends_on_a_cluster_or_on_chance():
    for path in (CHART / "templates").iterdir():
        assert not re.search(
            r"\b(lookup|rand[A-Z]\w*|gen[A-Z]\w*|uuidv4|now)\b|\.Release\.(Revision|Is)", path.read_text()
        )


def test_nvidias_values_take_effect():
    rendered = objects(NVIDIAS)
    for name in ("plugin", "mps-supervisor"):
        pod = pod_of(rendered, name)
        assert {key: pod[key] for key in ("tolerations", "affinity")}.items() <= NVIDIAS["kubeletPlugin"].items()
        assert (pod["nodeSelector"]["team"], pod["imagePullSecrets"]) == ("ml", [{"name": "pull"}])
        assert pod["containers"][0]["image"] == "registry.example/gpu:v1"
        expected = {"--host-driver-root=/run/nvidia/driver", "--plugins-dir=/data/kubelet/plugins"}
        assert expected < set(pod["containers"][0]["args"])
    (plugin,) = pod_of(rendered, "plugin")["containers"]
    assert {"--switch-mig-mode", "--verbose", "--registry-dir=/data/kubelet/plugins_registry"} < set(plugin["args"])
    assert {"--consumable-shares=4", "--metrics-port=9400", "--metrics-path=/m"} < set(plugin["args"])
    assert plugin["ports"] == [{"name": "metrics", "containerPort": 9400}]
    assert (plugin["env"][-1], "livenessProbe" in plugin) == ({"name": "A", "value": "b"}, False)
    assert rendered["Deployment", "controller"]["spec"]["replicas"] == 3
    assert rendered["ValidatingWebhookConfiguration", "webhook"]["webhooks"][0]["failurePolicy"] == "Ignore"


@pytest.mark.parametrize(
    ("values", "everywhere"),
    [
        ({}, False),
        ({"kubeletPlugin": {"affinity": {"podAntiAffinity": {}}}}, False),
        ({"kubeletPlugin": {"affinity": None}}, True),
        (VARIANTS["simulated"], True),
    ],
)
def test_the_plugin_goes_to_gpu_nodes_unless_told_otherwise(values, everywhere):
    assert ("nvidia.com/gpu.present" in json.dumps(pod_of(objects(values), "plugin"))) != everywhere


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"nvidiaDriverRot": "/"}, "nvidiaDriverRot"),
        ({"nvidiaDriverRoot": "run/nvidia"}, "nvidiaDriverRoot"),
        ({"simulate": {"gpus": "h100x4"}}, "simulate"),
        ({"driverName": "a' || true || '"}, "driverName"),
        ({"image": {"repository": "registry.example/nvidia/k8s-dra-driver-gpu"}}, "which is NVIDIA's driver"),
        ({"controller": {"metrics": {"httpEndpoint": ":8081"}}}, "choose another than 8081"),
        ({"kubeletPlugin": {"metrics": {"gpuHttpEndpoint": "8080"}}}, "gpuHttpEndpoint"),
        ({"controller": {"metrics": {"httpEndpoint": "example.com:8080"}}}, "httpEndpoint"),
        ({"controller": {"networkPolicy": {"enabled": True}}}, "set controller.networkPolicy.apiServer"),
        ({"consumableShares": "some"}, "consumableShares"),
        ({"featureGates": {"PassthroughSupport": True}}, "VFIO passthrough is not supported"),
        ({"resources": {"gpus": {"enabled": False}}}, "ComputeDomain"),
        ({"webhook": {"tls": {"mode": "secret"}}}, "set webhook.tls.secret"),
        ({"webhook": {"tls": {"mode": "cert-manager", "certManager": {"issuerType": "issuer"}}}}, "issuerName"),
    ],
)
def test_bad_values_are_refused_by_name(values, message):
    result = helm("template", CHART, values=values, check=False)
    assert (result.returncode, message in result.stderr) == (1, True)


@pytest.mark.parametrize(("endpoint", "host"), [("127.0.0.1:8080", "127.0.0.1"), ("[::1]:8080", "::1")])
def test_metrics_on_a_loopback_address_stay_there(endpoint, host):
    metrics = {"metrics": {"httpEndpoint": endpoint}}
    rendered = objects({"kubeletPlugin": metrics, "controller": metrics})
    for name in ("plugin", "controller"):
        assert f"--metrics-host={host}" in pod_of(rendered, name)["containers"][0]["args"]
        assert ("Service", name) not in rendered


def test_the_network_policies_say_who_may_call():
    rendered = objects(VARIANTS["renamed"] | {"nameOverride": ""})
    controller = [{"podSelector": rendered["Deployment", "controller"]["spec"]["selector"]}]
    for name, callers in {"plugin": controller, "controller": API_SERVER}.items():
        scrapes, calls = rendered["NetworkPolicy", name]["spec"]["ingress"]
        assert ("prometheus" in json.dumps(scrapes["from"]), calls["from"]) == (True, callers)


def test_the_controller_asks_for_the_token_that_it_may_have_under_any_name():
    rendered = objects({"fullnameOverride": "other", "serviceAccount": {"name": "own"}})
    (container,) = rendered["Deployment", "other-controller"]["spec"]["template"]["spec"]["containers"]
    rules = rendered["Role", "other-controller"]["rules"]
    ((account,),) = (rule["resourceNames"] for rule in rules if rule["resources"] == ["serviceaccounts/token"])
    assert (f"--usage-reader={account}" in container["args"], ("ServiceAccount", account) in rendered) == (True, True)


def test_simulation_is_off_by_default_and_takes_every_model():
    assert "simulat" not in render()
    assert "--mark=simulated" in render({"simulate": {"gpus": ",".join(models())}})


def test_gke_gets_a_quota_for_the_priority_classes():
    assert ("ResourceQuota", "priority") not in objects()
    assert ("ResourceQuota", "priority") in objects({}, "--kube-version=v1.34.3-gke.100")
    assert ("ResourceQuota", "priority") not in objects({"priorityQuota": False}, "--kube-version=v1.34.3-gke.100")


def test_cert_manager_certifies_the_service_for_the_secret_that_the_controller_reads():
    rendered = objects(VARIANTS["cert-manager"])
    certificate, webhook = rendered["Certificate", "webhook"], rendered["ValidatingWebhookConfiguration", "webhook"]
    service = webhook["webhooks"][0]["clientConfig"]["service"]
    assert certificate["spec"]["dnsNames"] == ["{name}.{namespace}.svc".format(**service)]
    assert certificate["spec"]["issuerRef"]["name"] == rendered["Issuer", "webhook"]["metadata"]["name"]
    assert list(webhook["metadata"]["annotations"].values()) == ["{namespace}/{name}".format(**certificate["metadata"])]
    assert f"--secret={certificate['spec']['secretName']}" in pod_of(rendered, "controller")["containers"][0]["args"]


def test_only_a_change_to_the_supervisor_outdates_it():
    def revision(values):
        rendered = objects(values)
        labels = rendered["DaemonSet", "mps-supervisor"]["spec"]["template"]["metadata"]["labels"]
        assert labels["gpu.dra-driver.dev/supervisor-revision"] in pod_of(rendered, "plugin")["containers"][0]["args"]
        return labels["gpu.dra-driver.dev/supervisor-revision"]

    assert revision({}) == revision({"logVerbosity": 7}) != revision({"image": {"tag": "next"}})


def test_the_chart_and_the_image_have_the_versions_that_are_tested():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    tested = (REPOSITORY / "constraints.txt").read_text().lower().replace("_", "-").split()
    pinned = re.findall(
        r"^(\S+) \\\n +--hash=sha256:", (REPOSITORY / "image/requirements.txt").read_text(), re.MULTILINE
    )
    assert pinned
    assert set(pinned) <= set(tested), "run `make pins`"


def test_a_tag_of_digits_stays_whole():
    assert 'image: "gpu-dra-driver:20261001"' in render({"image": {"tag": 20261001}})


@pytest.mark.parametrize(
    ("value", "version", "expected"),
    [("auto", "1.35.6", None), ("auto", "1.36.2-gke.1", "nvidia.com/gpu"), ("a.io/gpu", "1.34.3", "a.io/gpu")],
)
def test_the_extended_resource_is_set_where_the_api_server_keeps_it(value, version, expected):
    rendered = objects({"deviceClasses": {"extendedResourceName": value}}, f"--kube-version={version}")
    assert extended_resources(rendered) == ({EXTENDED_CLASS: expected} if expected else {})
    if expected:
        assert f"semver('{version[:4]}.0')" in str(rendered["DeviceClass", EXTENDED_CLASS]["spec"]["selectors"])


def extended_resources(rendered):
    specs = {name: each["spec"] for (kind, name), each in rendered.items() if kind == "DeviceClass"}
    return {name: spec["extendedResourceName"] for name, spec in specs.items() if "extendedResourceName" in spec}


def test_what_an_administrator_knows_of_kubelets_and_schedulers_is_passed_on():
    values = {"deviceClasses": {"extendedResourceOnAllNodes": True}, "schedulerVersion": "v1.36.3-gke.1"}
    rendered = objects(values, "--kube-version=1.37.0")
    assert extended_resources(rendered) == {GPU_CLASS: "nvidia.com/gpu"}
    assert ("DeviceClass", EXTENDED_CLASS) not in rendered
    assert "--scheduler-version=v1.36.3-gke.1" in str(rendered["DaemonSet", "plugin"])
    assert "schedulerVersion" in helm("template", CHART, values={"schedulerVersion": "1.36"}, check=False).stderr


def test_only_the_controller_may_evict_and_only_where_that_is_asked_for():
    def evictors(values):
        return [name for (_, name), each in objects(values).items() if "pods/eviction" in str(each.get("rules"))]

    evicting = {"pools": {"a": {"overrunPolicy": "Evict"}, "b": {}}}
    assert evictors({"pools": {"a": {"overrunPolicy": "Report"}, "b": None}}) == []
    assert evictors(evicting) == evictors({"controller": {"mayEvict": True}}) == ["controller"]
    on = {"enabled": True}
    for name, settings in {"remediation": on, "rebalancing": on, "updateStrategy": {"type": "Drain"}}.items():
        assert evictors({"pools": {"a": {name: settings}}}) == ["controller"]
        assert evictors({"pools": {"a": {name: settings | {"dryRun": True}}}}) == []
    assert evictors({"pools": {"a": {"updateStrategy": {"type": "Cordon"}, "remediation": {"reset": True}}}}) == []
    blind = evicting | {"kubeletPlugin": {"metrics": {"enabled": False}}}
    assert "needs kubeletPlugin.metrics" in helm("template", CHART, values=blind, check=False).stderr
