"""Looking at cordons and at where pods run, and killing the driver while it works."""

import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

from dra_driver.kube.api import DEVICES, POOLS, RESOURCE_API
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import results_of
from dra_driver.sandbox.faults import NodeFaults
from tests.support import eventually


def window(*, is_open):
    """One of two hours that began an hour ago at most, or that begins in 11 hours at least."""
    hour = datetime.now(UTC).hour
    return {"schedule": f"0 {hour if is_open else (hour + 12) % 24} * * *", "duration": "2h"}


def specs(cluster):
    return {each["metadata"]["name"]: each.get("spec", {}) for each in cluster.api.get(DEVICES)["items"]}


def cordons(cluster):
    """By GPUDevice, and then by who has each."""
    return {name: spec["cordons"] for name, spec in specs(cluster).items() if spec.get("cordons")}


def history(cluster, device):
    return [each["action"] for each in specs(cluster)[device].get("history", ())]


def placed(cluster):
    """The GPUDevice of each running pod that is not being deleted, by the pod's name."""
    claims = cluster.api.get(f"{RESOURCE_API}/resourceclaims")["items"]
    devices = {
        consumer["uid"]: f"{result['pool'].partition('/')[0]}-{gpu_name_of(result['device'])}"
        for claim in claims
        for result in results_of(claim)
        for consumer in claim["status"].get("reservedFor", ())
    }
    running = (each["metadata"] for each in cluster.pods() if each["status"]["phase"] == "Running")
    return {it["name"]: devices[it["uid"]] for it in running if "deletionTimestamp" not in it and it["uid"] in devices}


def settled(cluster, count):
    """Where the pods are, once that many run and no other is left."""
    return eventually(lambda: len(cluster.pods()) == count and len(found := placed(cluster)) == count and found)


def offered_gpus(cluster, node):
    return {gpu_name_of(name) for name in cluster.offered(node)}


def change_pool(cluster, name="pool", **spec):
    cluster.api.request("PATCH", f"{POOLS}/{name}", {"spec": spec})


def pool_status(cluster, name="pool"):
    return cluster.api.get(f"{POOLS}/{name}").get("status", {})


def evictions(cluster):
    """The pod of each eviction that a controller has logged, in order."""
    lines = (cluster.paths.logs / "controller.log").read_text().splitlines()
    return [json.loads(line)["pod"].partition("/")[2] for line in lines if '"evicted a pod"' in line]


def restart_controller(cluster):
    """Its Lease goes too, or each successor would wait half a minute for it."""
    command = cluster.stop_controller()
    cluster.kubectl("delete", "lease", "gpu-dra-driver", "-n", "kube-system", "--ignore-not-found")
    cluster.start_controller(command)


@contextmanager
def killing_at_each_step(cluster, node):
    """Kills the controller and that node's plugin whenever a GPU or its pods get into a state that is new."""
    stop = threading.Event()
    steps = set()
    errors = []

    def states():
        ending = {each["metadata"]["name"] for each in cluster.pods() if "deletionTimestamp" in each["metadata"]}
        for device in cluster.api.get(DEVICES)["items"]:
            spec, status = device.get("spec", {}), device["status"]
            if held := [(by, bool(each.get("reset"))) for by, each in spec.get("cordons", {}).items()]:
                is_ending = any(ending.intersection(each["pods"]) for each in status["tenants"])
                progress = bool(status["offers"]), is_ending, bool(status["tenants"]), status["state"]
                yield str((status["name"], held, progress, status.get("reset", {}).get("result")))

    def watch():
        try:
            while not stop.wait(0.05):
                if new := set(states()) - steps:
                    steps.update(new)
                    eventually(lambda: NodeFaults(cluster.paths, node).process("node")).kill()
                    restart_controller(cluster)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield steps
    finally:
        stop.set()
        thread.join()
    assert not errors
