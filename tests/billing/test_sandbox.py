"""Bills and budgets with the real plugin, controller and scheduler."""

import csv
import time
from contextlib import contextmanager

import pytest

from dra_driver.kube.api import DEVICES, POOLS, namespaced
from dra_driver.sandbox.objects import webhook_answers
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import pool, request, share
from tests.support.teams import job, running
from tests.support.views import gpu, gpu_json, scrape, values

# An L4 has 23034Mi, so this is about $22 a second.
PRICING = [{"requests": {"perGBOfVRAMPerHour": 3600}}]
PRIORITY = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}
BILL = "cost --from 2026-01-01"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), ["l4:2"]) as sandbox:
        sandbox.set_pools(pool(pricing=PRICING))
        yield sandbox


def billed(cluster):
    return {row["workload"]: row for row in gpu_json(cluster, f"{BILL} --by workload")["items"]}


def has_tenants(cluster):
    return any(each["status"]["tenants"] for each in cluster.api.get(DEVICES)["items"])


@contextmanager
def controller_down(cluster):
    command = cluster.stop_controller()
    yield
    cluster.start_controller(command)
    eventually(lambda: webhook_answers(cluster.api))


def run_briefly(cluster, name, asked, **labels):
    cluster.apply(*job(name, asked, labels=labels))
    cluster.running(1)
    eventually(lambda: has_tenants(cluster))
    cluster.clear()
    eventually(lambda: not has_tenants(cluster))


def test_a_pod_that_came_and_went_while_the_controller_was_down_is_billed_once(cluster):
    with controller_down(cluster):
        began = time.monotonic()
        run_briefly(cluster, "unseen", request(), team="vision")
        most_seconds = time.monotonic() - began
        assert billed(cluster) == {}
    eventually(lambda: gpu(cluster, "top node") and billed(cluster))
    row = billed(cluster)["Pod/unseen"]
    assert 0 < row["bookedGPUHours"] * 3600 < most_seconds
    assert row["dollars"] == pytest.approx(row["bookedGPUHours"] * 3600 * 23034 / 1024, rel=0.01)

    with controller_down(cluster):
        assert billed(cluster)["Pod/unseen"] == row, "a bill needs no controller"
    run_briefly(cluster, "seen", share("4Gi"))
    eventually(lambda: gpu(cluster, "top node") and "Pod/seen" in billed(cluster))
    assert billed(cluster)["Pod/unseen"] == row
    rows = csv.DictReader(gpu(cluster, f"{BILL} --by label=team -o csv").stdout.splitlines())
    assert [each["label"] for each in rows] == ["<none>", "vision"]
    assert {gap["cause"] for gap in gpu_json(cluster, BILL)["gaps"]} == {"NotRecorded"}


def test_a_pool_that_is_over_its_budget_holds_back_a_low_priority_pod_until_the_budget_is_raised(cluster):
    def set_budget(dollars):
        budget = {"budgetPerQuarter": dollars, "holdPodsBelowPriority": 1000}
        cluster.api.request("PATCH", f"{POOLS}/pool", {"spec": {"budget": budget}})

    def is_over():
        conditions = cluster.api.get(f"{POOLS}/pool")["status"]["conditions"]
        return any((it["type"], it["status"]) == ("OverBudget", "True") for it in conditions)

    cluster.apply(PRIORITY, *job("old", share("4Gi")))
    cluster.running(1)
    set_budget(1)
    eventually(lambda: gpu(cluster, "top node") and is_over())
    assert values(scrape(cluster), "gpu_dra_pool_spent_dollars", pool="pool", period="quarter")[0] > 1
    cluster.apply(*job("low", share("4Gi")), *job("urgent", share("4Gi"), "high"))
    eventually(lambda: running(cluster) == {"old", "urgent"})
    eventually(lambda: gpu_json(cluster, "why low")["cause"] == "OverBudget")
    assert "GPUPool pool is over its budget" in gpu(cluster, "why low").stdout
    assert "nodeName" not in cluster.api.get(namespaced("/api/v1", "default", "pods", "low"))["spec"]
    set_budget(1_000_000)
    eventually(lambda: running(cluster) == {"old", "urgent", "low"})
    cluster.clear()


@pytest.mark.parametrize(
    ("words", "cause"),
    [("-o csv", "add --from or --by"), ("--by pool -l a=b", "use --by label=KEY"), ("--from 1.11.2026", "not a date")],
)
def test_a_bad_command_line_is_refused_with_its_cause(cluster, words, cause):
    result = cluster.kubectl("gpu", "cost", *words.split(), check=False)
    assert (result.returncode, cause in result.stderr, result.stdout) == (1, True, "")
