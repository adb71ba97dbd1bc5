"""How long translation holds up a pod: a real API server and controller, and made-up nodes and GPUs."""

import argparse
import json
import re
import ssl
import statistics
import tempfile
import threading
import time
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import psutil
import urllib3

from benchmarks.made_up import GPUS, add_node
from dra_driver.kube.api import DEVICES, MUTATING_WEBHOOKS, PROFILES, namespaced
from dra_driver.model.common.names import TRANSLATE_LABEL
from dra_driver.sandbox import objects
from dra_driver.sandbox.control_plane import can_get, free_port
from dra_driver.sandbox.processes import Processes
from tests.support import eventually
from tests.support.admission import idle_view
from tests.support.cluster import Sandbox, refusal
from tests.support.dialects import SAMPLES
from tests.support.manifests import pool

PODS = namespaced("/api/v1", "default", "pods")
MODELS = ("h100", "a100-80", "a100-40", "h200")
HISTOGRAM = r'^apiserver_admission_webhook_admission_duration_seconds_bucket\{name="translate.*le="([^"]+)"\} (\d+)'


def as_in_a_chart(pod):
    """With the variables and mounts of a real workload, which all pass through the webhook."""
    more = {
        "env": [{"name": f"SETTING_{n}", "value": "x" * 40} for n in range(40)],
        "volumeMounts": [{"name": f"v{n}", "mountPath": f"/mnt/{n}"} for n in range(8)],
    }
    spec = pod["spec"] | {"volumes": [{"name": f"v{n}", "emptyDir": {}} for n in range(8)]}
    metadata = {key: value for key, value in pod["metadata"].items() if key != "name"} | {"generateName": "job-"}
    return pod | {"metadata": metadata, "spec": spec | {"containers": [it | more for it in spec["containers"]]}}


def paced(work, items, rate):
    """The milliseconds of each."""
    times = []
    for item in items:
        began = time.perf_counter()
        work(item)
        times.append((time.perf_counter() - began) * 1000)
        time.sleep(max(0, 1 / rate - times[-1] / 1000))
    return times


def report(name, times):
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    print(f"{name:58} p50 {cuts[49]:5.1f} ms   p99 {cuts[98]:5.1f} ms   most {max(times):5.1f} ms")


def churn(api, stop, rate):
    """As nodes report claims that come and go, each of which sets the controller's other work off."""
    for number, name in enumerate(cycle(it["metadata"]["name"] for it in api.get(DEVICES, limit="7")["items"])):
        if stop.wait(1 / rate):
            return
        device = api.get(f"{DEVICES}/{name}")
        device["status"]["booked"]["memoryMiB"] = number
        api.request("PUT", f"{DEVICES}/{name}", device)


def histogram(api):
    """Summed over its series, since the calls that refused a pod have one of their own."""
    counts = Counter()
    for bound, count in re.findall(HISTOGRAM, api.read("/metrics", {}, 30).decode(), re.MULTILINE):
        counts[float(bound)] += int(count)
    return counts


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.admission", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--rate", type=float, default=50, help="pods a second")
    parser.add_argument("--changes", type=float, default=5, help="to GPUDevices, a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Sandbox(Path(directory), []) as cluster:
        api, processes, port = cluster.api, Processes(cluster.paths), free_port()
        eventually(lambda: can_get(api, "/api/v1/namespaces/default/serviceaccounts/default"))
        for name in ("kube-scheduler", "kube-controller-manager"):
            psutil.Process(processes.pid(name)).kill()
        objects.install(api, cluster.paths, processes)
        eventually(lambda: can_get(api, DEVICES, PROFILES))
        cluster.apply(pool())
        views = [idle_view(model) for model in MODELS]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda n: add_node(api, views[n % len(views)], n, 0, port), range(options.nodes)))
        cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
        pods = [as_in_a_chart(pod) for pod, _ in SAMPLES.values()]
        eventually(lambda: not refusal(api, "POST", PODS, pods[0], {"dryRun": "All"}))
        time.sleep(3)  # for the controller to catch up with the last nodes

        client = api.get(MUTATING_WEBHOOKS)["items"][0]["webhooks"][0]["clientConfig"]
        trust = ssl.create_default_context(cadata=b64decode(client["caBundle"]).decode())
        http = urllib3.PoolManager(ssl_context=trust)
        reviews = [json.dumps({"request": {"uid": "u", "namespace": "default", "object": it}}) for it in pods]

        def review(body):
            assert http.request("POST", client["url"], body=body).json()["response"]["patch"]

        def measure(name, work, items):
            report(name, paced(work, islice(cycle(items), options.pods), options.rate))

        stop = threading.Event()
        threading.Thread(target=churn, args=[api, stop, options.changes], daemon=True).start()
        print(f"{options.nodes * GPUS} GPUs of {len(MODELS)} models, {options.changes:g} changes a second")
        print(
            f"{options.pods} pods of {len(pods)} kinds and {len(reviews[0]) / 1000:.0f} kB, {options.rate:g} a second"
        )
        measure("The webhook, over HTTPS", review, reviews)
        before = histogram(api)
        measure("Creating the pod, with the webhook", lambda pod: api.request("POST", PODS, pod), pods)
        counts = {bound: count - before[bound] for bound, count in histogram(api).items()}
        cluster.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}-")
        # It would refuse the pods that have this driver's annotations, now that they are not translated.
        cluster.kubectl("delete", "validatingadmissionpolicybinding", "gpu-dra-driver-annotations")
        eventually(lambda: not any(refusal(api, "POST", PODS, pod, {"dryRun": "All"}) for pod in pods))
        measure("Creating the pod, without", lambda pod: api.request("POST", PODS, pod), pods)
        stop.set()
        within = (
            f"{100 * counts[it] / max(counts.values()):.1f}% within {it * 1000:g} ms" for it in sorted(counts)[:2]
        )
        print("The API server's own count of its calls:", ", ".join(within))


if __name__ == "__main__":
    main()
