"""The chart's dashboard and rules in a real Prometheus, which scrapes a sandbox as the manual says."""

import json
import math
import re
import subprocess
import time
from contextlib import suppress
from itertools import product

import pytest
import urllib3
import yaml

from dra_driver.sandbox.control_plane import free_port
from dra_driver.sandbox.machine import Machine
from tests.support import eventually, helm
from tests.support.cluster import Sandbox
from tests.support.manifests import pool, request, share
from tests.support.teams import gpu_quota, job, set_quotas
from tests.support.views import admin_token, gpu, metrics_address, of_prometheus

MONITORING = helm.CHART / "files/monitoring"
PANELS = {each["title"]: each for each in json.loads((MONITORING / "dashboard.json").read_text())["panels"]}
# As Grafana fills them in when All is chosen.
VARIABLES = {"$pool": ".*", "$node": ".*", "$namespace": ".*", "$__rate_interval": "2m"}
# An L4 has 23034Mi, so this is about $22 a second.
PRICED = {"pricing": [{"requests": {"perGBOfVRAMPerHour": 3600}}], "budget": {"budgetPerMonth": 1}}


class Prometheus:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}/api/v1"

    def get(self, path, **fields):
        """None until it is up."""
        with suppress(urllib3.exceptions.HTTPError):
            answer = urllib3.request("GET", f"{self._url}/{path}", fields=fields, retries=False)
            assert answer.status in (200, 503), answer.data
            return answer.json()["data"] if answer.status == 200 else None

    def panel(self, title, later=0):
        """The value of each of its series, by legend, that many seconds from now."""
        shown = {}
        for target in PANELS[title]["targets"]:
            query = re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], target["expr"])
            for series in self.get("query", query=query, time=time.time() + later)["result"]:
                legend = re.sub(r"{{(\w+)}}", lambda it, own=series["metric"]: own[it[1]], target["legendFormat"])
                shown[legend] = float(series["value"][1])
        return {legend: value for legend, value in shown.items() if not math.isnan(value)}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), ["l4:2"]) as sandbox:
        sandbox.set_pools(pool(**PRICED))
        yield sandbox


@pytest.fixture(scope="module")
def prometheus(sandbox, tmp_path_factory):
    """The team may have a GPU and a half. One of its pods computes, one is idle, and one waits for the quota."""
    directory, port = tmp_path_factory.mktemp("prometheus"), free_port()
    access = {"scheme": "https", "tls_config": {"insecure_skip_verify": True}, "honor_labels": True}
    access["authorization"] = {"credentials": admin_token(sandbox)}
    targets = {
        "gpu-dra-plugin": {"targets": [metrics_address(sandbox, "node-0")], "labels": {"node": "node-0"}},
        "gpu-dra-controller": {"targets": [metrics_address(sandbox)]},
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "rules.yaml")],
        "scrape_configs": [access | {"job_name": name, "static_configs": [it]} for name, it in targets.items()],
    }
    (directory / "config").write_text(yaml.safe_dump(config))
    # A series then lasts long enough to be asked for ten minutes ahead.
    options = ["--config.file=config", "--storage.tsdb.path=data", "--query.lookback-delta=15m"]
    command = [of_prometheus("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            server = Prometheus(port)
            eventually(lambda: (server.get("query", query="nvidia_dra_requests_total") or {}).get("result"))
            set_quotas(sandbox, gpu_quota("default", {"compute": 150, "memory": "40Gi"}, {"compute": 100}))
            sandbox.apply(*job("busy", request()))
            sandbox.running(1)
            sandbox.apply(*job("idle", share("4Gi", 25)))
            sandbox.running(2)
            sandbox.apply(*job("over", share("4Gi", 50)), *job("large", share("23Gi")))
            yield server
        finally:
            process.terminate()


def test_every_panel_shows_something_and_those_of_quota_waiting_idleness_and_cost_are_right(sandbox, prometheus):
    uid = next(each["metadata"]["uid"] for each in sandbox.pods() if each["metadata"]["name"] == "busy")
    machine = Machine(sandbox.paths.node("node-0").driver_root)
    with machine.client(0, "workload", memory_mib=2048, busy_percent=80, pod_uid=uid):
        eventually(lambda: prometheus.panel("Compute used") == {"": 0.4})
        eventually(
            lambda: gpu(sandbox, "top node") and prometheus.panel("Spent of the budget").get("pool month", 0) > 1
        )
        idle = "Idle for over five minutes, by claim"
        assert prometheus.panel(idle) == {}
        eventually(lambda: [title for title in PANELS if not prometheus.panel(title)] == [idle])
        by_pod = {name.split("-")[0]: seconds for name, seconds in prometheus.panel(idle, later=600).items()}
    assert by_pod["default/idle"] > by_pod["default/busy"]
    quota = {"default used": 1.25, "default guaranteed": 1, "default limit": 1.5}
    assert prometheus.panel("Quota: compute, in GPUs") == quota
    assert prometheus.panel("Waiting pods")["of the quota default"] == 2
    hourly = prometheus.panel("Cost an hour by namespace, where priced")
    assert hourly == {"default": pytest.approx(1.25 * 3600 * 23034 / 1024)}


def test_every_rule_is_evaluated_without_an_error(prometheus):
    def rules():
        return [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]

    eventually(lambda: sum(each["health"] == "ok" for each in rules()) >= 12)
    assert [each["name"] for each in rules() if each["health"] == "err"] == []


def test_no_two_panels_overlap():
    places = [each["gridPos"] for each in PANELS.values()]
    cells = [
        it for at in places for it in product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert (len(set(cells)), max(x for x, _ in cells)) == (len(cells), 23)
