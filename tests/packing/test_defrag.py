"""`kubectl gpu defrag` with the real scheduler, ReplicaSets, disruption budgets and Eviction API."""

import json
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from dra_driver.kube.api import DEVICES, POOLS, RESOURCE_API
from dra_driver.model.api.device import HOLD_ANNOTATION
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import timestamp
from dra_driver.model.kube.claim import results_of
from tests.support import eventually, helm
from tests.support.cluster import Sandbox, refusal
from tests.support.dialects import deployment
from tests.support.grants import results
from tests.support.maintenance import specs, window
from tests.support.manifests import pool, request, share, workload
from tests.support.taints import blind_user, rule, ruled
from tests.support.teams import told
from tests.support.views import gpu, gpu_json

NODE, MIG = "node-0", "node-1"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    """The pool spreads, so without a hold a replacement would go back to the GPU that it left."""
    with Sandbox(tmp_path_factory.mktemp("defrag"), ["l4:2", "h100+mig:2"]) as sandbox:
        sandbox.set_pools(pool(["Whole", "Share"], node=NODE, placement="LowLoadFirst"))
        yield sandbox


def start(cluster, name, asked, node=NODE):
    count = sum(each["status"]["phase"] == "Running" for each in cluster.pods())
    template, pod = workload(name, asked, node=node)
    cluster.apply(template, deployment(pod, name=name))
    cluster.running(count + 1)


def places(cluster):
    """The devices of each app, or of each pod that has none."""
    running = (each for each in cluster.pods() if each["status"]["phase"] == "Running")
    return {it["metadata"]["name"].split("-")[0]: results(cluster, it)[0]["device"] for it in running}


def uids(cluster):
    return {each["metadata"]["uid"] for each in cluster.pods() if "deletionTimestamp" not in each["metadata"]}


def holds(cluster):
    return [it for it in cluster.api.get(DEVICES)["items"] if HOLD_ANNOTATION in it["metadata"].get("annotations", {})]


@pytest.fixture
def blocked(cluster):
    """Two half-used GPUs, and a pod that waits for a whole one."""
    start(cluster, "a", share("10Gi"))
    eventually(lambda: next(iter(cluster.offered(NODE))) != places(cluster)["a"])
    start(cluster, "b", share("10Gi"))
    assert sorted(places(cluster).values()) == ["gpu-0", "gpu-1"]
    cluster.apply(*workload("whole", request(), node=NODE))
    cluster.unschedulable("whole")
    return cluster


def budget(cluster, *apps):
    spec = {
        "maxUnavailable": 0,
        "selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": list(apps)}]},
    }
    cluster.apply({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "all"}, "spec": spec})
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/all"
    eventually(lambda: cluster.api.get(path)["status"]["currentHealthy"] == len(apps))


def test_one_move_makes_room_for_a_whole_gpu(blocked):
    before, shown = uids(blocked), gpu(blocked, "defrag").stdout
    assert "1 move would free room for default/whole" in shown
    assert (uids(blocked), holds(blocked)) == (before, [])
    assert gpu(blocked, "defrag --apply").exit_code == 0
    blocked.running(3)
    now = places(blocked)
    assert now["a"] == now["b"] != now["whole"]
    assert (len(before - uids(blocked)), holds(blocked)) == (1, [])
    assert gpu_json(blocked, "defrag --free waiting")["moves"] == []


def test_the_room_goes_to_the_pod_that_it_was_made_for(blocked):
    """The scheduler would try the others first."""
    blocked.kubectl("create", "priorityclass", "first", "--value=100", "--preemption-policy=Never")
    for number in range(3):
        template, rival = workload(f"rival{number}", request(), node=NODE)
        blocked.apply(template, rival | {"spec": rival["spec"] | {"priorityClassName": "first"}})
        blocked.unschedulable(f"rival{number}")
    assert "reserved for default/whole" in gpu(blocked, "defrag --free pod/default/whole --apply").stderr
    blocked.running(3)
    assert places(blocked).keys() == {"a", "b", "whole"}
    eventually(lambda: not any(each.get("reservation") for each in specs(blocked).values()))


def test_a_disruption_budget_stops_it(blocked):
    budget(blocked, "a", "b")
    before, plan = uids(blocked), gpu_json(blocked, "defrag --apply")
    assert (plan["moves"], uids(blocked)) == ([], before)
    assert ["PodDisruptionBudget all allows no disruption" in each for each in plan["obstacles"]] == [True, True]
    budget(blocked, "a")
    assert [move["name"][0] for move in gpu_json(blocked, "defrag")["moves"]] == ["b"]


def test_no_pod_is_evicted_towards_a_gpu_that_a_rule_taints(blocked, tmp_path):
    plan, before = gpu_json(blocked, "defrag"), uids(blocked)
    (tmp_path / "plan").write_text(json.dumps(plan))
    (other,) = {"gpu-0", "gpu-1"} - set(plan["gpus"])
    with ruled(blocked, rule(node=NODE, device=other)):
        refused = gpu_json(blocked, "defrag --apply")
        assert (refused["moves"], "those with taints" in refused["obstacles"][0]) == ([], True)
        with pytest.raises(DriverError, match=r"the plan is stale.*nothing was evicted"):
            gpu(blocked, f"defrag --apply --plan {tmp_path / 'plan'}")
        with pytest.raises(DriverError, match='cannot list resource "devicetaintrules"'):
            gpu(blocked, "defrag --apply", blind_user(blocked))
    assert (uids(blocked), holds(blocked)) == (before, [])


def replace_the_pod(cluster, name):
    cluster.kubectl("delete", "pod", name)
    eventually(lambda: len(cluster.pods()) == 3 and len(places(cluster)) >= 2)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda cluster, _: budget(cluster, "a", "b"), "PodDisruptionBudget"),
        (lambda cluster, _: cluster.kubectl("delete", "pod", "whole"), "waits no longer"),
        (lambda cluster, _: start(cluster, "c", share("10Gi")), "no longer free|no other GPU has room"),
        (replace_the_pod, "has gone from|waits no longer|without it"),
    ],
)
def test_a_plan_gone_stale_evicts_nothing(blocked, tmp_path, change, said):
    plan = gpu_json(blocked, "defrag")
    (tmp_path / "plan").write_text(json.dumps(plan))
    change(blocked, plan["moves"][0]["name"])
    before, result = (
        uids(blocked),
        blocked.kubectl("gpu", "defrag", "--apply", "--plan", tmp_path / "plan", check=False),
    )
    assert (result.returncode, uids(blocked), holds(blocked)) == (1, before, [])
    assert any(each in result.stderr for each in said.split("|")), result.stderr
    assert "the plan is stale" in result.stderr
    assert "nothing was evicted" in result.stderr


def test_two_moves_free_a_large_profile(cluster):
    """One GPU keeps two small partitions, and the other a pod that must stay."""
    for name in ("a", "b"):
        start(cluster, name, request("1g.10gb"), MIG)
    start(cluster, "filler", request("1g.10gb", count=5), MIG)
    start(cluster, "c", request("3g.40gb"), MIG)
    cluster.kubectl("delete", "deployment", "filler", "--cascade=foreground")
    eventually(
        lambda: sum(bool(results_of(it)) for it in cluster.api.get(f"{RESOURCE_API}/resourceclaims")["items"]) == 3
    )
    cluster.kubectl("annotate", "pod", "-lapp=c", "karpenter.sh/do-not-disrupt=true")
    assert "No plan of up to 1 move" in gpu_json(cluster, "defrag --free 7g.80gb --max-moves 1")["summary"]
    before = uids(cluster)
    assert len(gpu_json(cluster, "defrag --free 7g.80gb --pause 0 --apply")["moves"]) == 2
    cluster.apply(*workload("large", request("7g.80gb")))
    cluster.running(4)
    assert len(before - uids(cluster)) == 2


def test_an_interrupt_lifts_the_hold(blocked):
    """The quota keeps the replacement away, so the command waits."""
    blocked.kubectl("create", "quota", "none", "--hard=pods=0")
    with subprocess.Popen(
        [blocked.paths.kubectl, "gpu", "defrag", "--apply"], stderr=subprocess.PIPE, text=True
    ) as run:
        assert run.stderr.readline().startswith("Evicted")
        assert "another defrag holds" in gpu(blocked, "defrag").stderr
        run.send_signal(signal.SIGINT)
        assert "interrupted; 1 pod of 1 had been evicted" in run.stderr.read()
    assert holds(blocked) == []


def test_a_hold_that_nobody_lifts_ends_by_itself(cluster):
    until = timestamp(datetime.now(UTC) + timedelta(seconds=8))
    cluster.kubectl("annotate", "gpudevice", f"{NODE}-gpu-0", f"{HOLD_ANNOTATION}={until}")
    eventually(lambda: "gpu-0" not in cluster.offered(NODE))
    eventually(lambda: "gpu-0" in cluster.offered(NODE))
    cluster.kubectl("annotate", "gpudevice", f"{NODE}-gpu-0", f"{HOLD_ANNOTATION}-")


def test_the_charts_cron_job_can_do_it_and_little_else(blocked):
    assert ("CronJob", "defrag") not in helm.objects()
    rendered = helm.objects({"defrag": {"schedule": "0 * * * *", "nodeSelector": f"kubernetes.io/hostname={NODE}"}})
    blocked.kubectl("create", "namespace", helm.NAMESPACE)
    blocked.apply(*(each for (_, name), each in rendered.items() if name == "defrag"), namespace=helm.NAMESPACE)
    token = blocked.kubectl("create", "token", "-n", helm.NAMESPACE, f"{helm.NAME}-defrag").stdout
    api, change = blocked.api_as(token), {"status": {"host": {"usageAddress": "127.0.0.1:1"}}}
    patch = "PATCH", f"{DEVICES}/{NODE}-gpu-0", change, {"dryRun": "All"}
    eventually(lambda: "only the annotations, labels and reservation" in (refusal(api, *patch) or ""))
    assert "forbidden" in refusal(api, "DELETE", "/api/v1/namespaces/default/pods/whole")
    cordon = {"spec": {"cordons": {"Administrator": {}}}}
    assert "may change only" in refusal(api, "PATCH", f"{DEVICES}/{NODE}-gpu-0", cordon)
    assert "forbidden" in refusal(api, "PATCH", f"{POOLS}/pool", {})
    (container,) = rendered["CronJob", "defrag"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    command, before = " ".join(container["args"]), uids(blocked)
    blocked.api.request("PATCH", f"{POOLS}/pool", {"spec": {"maintenanceWindows": [window(is_open=False)]}})
    said = gpu(blocked, command, blocked.kubeconfig_for(token)).stdout
    assert ("maintenance window is closed" in " ".join(said.split()), uids(blocked)) == (True, before)
    blocked.api.request("PATCH", f"{POOLS}/pool", {"spec": {"maintenanceWindows": [window(is_open=True)]}})
    earlier = told(blocked, "GPUDefragEviction")
    assert gpu(blocked, command, blocked.kubeconfig_for(token)).exit_code == 0
    blocked.running(3)
    assert len(told(blocked, "GPUDefragEviction")) == len(earlier) + 1
