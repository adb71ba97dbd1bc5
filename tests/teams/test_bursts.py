"""Seeded bursts from three teams, while two replicas of the controller are killed in turn."""

import json
import os
import random
import re
import subprocess
import time
from contextlib import contextmanager

import pytest

from dra_driver.kube.api import CLAIMS, PODS, namespaced
from dra_driver.sandbox.control_plane import free_port
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.manifests import DRIVER, pool, request, share, template
from tests.support.team_audit import WHOLE, History, is_healthy
from tests.support.teams import TEAMS, budget, gpu_quota, job, replicas, running, set_quotas, set_up

SEEDS = [int(each) for each in os.environ.get("SEEDS", "1").split(",")]
LIMITS = {"a": 240, "b": 200, "c": 160}
PREEMPTION = {"enabled": True, "minRuntime": "0s"}
LEASE = namespaced("/apis/coordination.k8s.io/v1", "kube-system", "leases", "gpu-dra-driver")


@contextmanager
def watching(cluster, directory):
    """Gives a function that reads all changes so far."""
    files = [directory / "pods.json", directory / "claims.json"]
    watches = []
    for path, file in zip((PODS, CLAIMS), files, strict=True):
        with file.open("w") as output:
            command = [cluster.paths.kubectl, "get", "--raw", f"{path}?watch=true&timeoutSeconds=3000"]
            watches.append(subprocess.Popen(command, stdout=output))
    try:
        yield lambda: [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]
    finally:
        for watch in watches:
            watch.kill()
            watch.wait()


class Bursts:
    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.chance = random.Random(seed)
        self.sizes = (10, 10, 30, 40, WHOLE) if cluster.gates == "all" else (10, 10, 10, WHOLE)
        self.made = 0
        for team in TEAMS:
            cluster.apply(*(template(f"s{it}", [self.asking(it)]) for it in set(self.sizes)), namespace=team)

    def asking(self, size):
        return request() if size == WHOLE else share(f"{size}Gi" if self.cluster.gates == "all" else "9Gi")

    def make(self, count):
        for _ in range(count):
            self.made += 1
            size = self.chance.choice(self.sizes)
            priority = self.chance.choice(["low", "low", None, "high", "urgent"])
            pod = job(f"s{size}", request(), priority, {"size": str(size)})[1]
            pod["metadata"]["name"] = f"p{self.made}"
            self.cluster.api.request("POST", namespaced("/api/v1", self.chance.choice(TEAMS), "pods"), pod)

    def end(self, count):
        pods = [each["metadata"] for each in self.cluster.pods() if is_healthy(each)]
        bare = [each for each in pods if "app" not in each["labels"]]
        for each in self.chance.sample(bare, min(count, len(bare))):
            self.cluster.kubectl("delete", "pod", each["name"], "-n", each["namespace"], "--wait=false", check=False)


def leader(cluster, names):
    identity = cluster.api.get(LEASE)["spec"]["holderIdentity"]
    return next((name for name in names if identity in (cluster.paths.logs / f"{name}.log").read_text()), None)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gates", ["all", "none"])
def test_bursts_pass_the_audit(tmp_path, gates, seed):
    with Sandbox(tmp_path / "sandbox", ["h100:3", "h100:2"], gates) as cluster:
        cluster.set_pools(
            pool(["Whole"], name="whole", node="node-0", preemption=PREEMPTION),
            pool(["Share"], name="shared", node="node-1", share={"slots": 8}, preemption=PREEMPTION),
        )
        set_up(cluster)
        bursts = Bursts(cluster, seed)
        commands = {"controller": cluster.controller_command()}
        commands["second"] = [re.sub(r"(?<=port=)\d+", lambda _: str(free_port()), it) for it in commands["controller"]]
        cluster.start_controller(commands["second"], "second")
        quotas = (gpu_quota(it, {"memory": f"{LIMITS[it]}Gi"}, {"memory": "100Gi"}) for it in TEAMS)
        set_quotas(cluster, *quotas)
        with watching(cluster, tmp_path) as changes:
            served = replicas("web", bursts.asking(10), 6, "low")
            served[1]["spec"]["template"]["metadata"]["labels"]["size"] = "10"
            cluster.apply(*served, budget("web", {"app": "web"}, minAvailable=4), namespace="b")
            eventually(lambda: len(running(cluster)) == 6)
            for round_number in range(8):
                bursts.make(12)
                time.sleep(bursts.chance.uniform(0, 0.5))
                if round_number in (1, 4):
                    name = leader(cluster, commands)
                    before = cluster.api.get(LEASE)["spec"]["holderIdentity"]
                    cluster.stop_controller(name)
                    bursts.make(6)
                    bursts.end(3)
                    cluster.start_controller(commands[name], name)
                    eventually(lambda old=before: cluster.api.get(LEASE)["spec"]["holderIdentity"] != old, 90)
                time.sleep(bursts.chance.uniform(1, 3))
                bursts.end(5)

            def room(size):
                node, gpus = ("node-0", 3) if size == WHOLE else ("node-1", 2)
                # A GPU has a little less than 80Gi, so shares that name their memory get 70 of it.
                most = 70 if size < WHOLE and gates == "all" else WHOLE
                return {(f"{node}/{DRIVER}", f"gpu-{number}"): most for number in range(gpus)}

            seen = [[]]

            def audit():
                history = History(seen[-1], LIMITS, {"web": 4}, room)
                return history, [*history.faults, *history.stranded()]

            def is_at_rest_and_passes():
                seen[:] = seen[-1], changes()
                return len(seen[0]) == len(seen[1]) and not audit()[1]

            # The last word is on the same changes, since the cluster may have begun another preemption.
            try:
                eventually(is_at_rest_and_passes, 120, every=2)
            finally:
                history, faults = audit()
                assert faults == []
        print(f"{bursts.made} pods, {len(history.evictions)} evictions, peaks {dict(history.peak)}")
        assert history.evictions
        assert any(history.peak[team] > LIMITS[team] - WHOLE for team in TEAMS)
        for name in commands:
            assert "Traceback" not in (cluster.paths.logs / f"{name}.log").read_text()
