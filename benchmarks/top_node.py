"""`kubectl gpu top node` on a large cluster: a real API server and controller, and made-up nodes, GPUs and claims."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sysconfig
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from aiohttp import web

from dra_driver.kube.api import DEVICES, NODES, RESOURCE_API, namespaced
from dra_driver.model.device import Host
from dra_driver.model.usage import GpuUsage, TenantUsage, Usage
from dra_driver.planning.device_objects import Site, device_status, plan_device_writes
from dra_driver.planning.tenancies import allocated_tenancy, with_tenants
from dra_driver.planning.withholding import Standing
from dra_driver.sandbox import objects
from dra_driver.sandbox.control_plane import can_get, free_port
from dra_driver.sandbox.processes import Processes
from tests.support import eventually, manifests
from tests.support.admission import idle_view
from tests.support.cluster import Sandbox

GPUS = 8
CLAIMS = f"{RESOURCE_API}/resourceclaims"
# As on a real node, whose list of images is most of its size.
IMAGES = [
    {"names": [f"registry.example/image-{n}@sha256:{'0' * 64}", f"registry.example/image-{n}:1"], "sizeBytes": n}
    for n in range(30)
]


def add_claim(api, node, number):
    """Shares and partitions in turn, each with the status that the scheduler and the plugin would give it."""
    gpu, path = f"gpu-{number % GPUS}", namespaced(RESOURCE_API, "default", "resourceclaims")
    place = {"driver": manifests.DRIVER, "pool": f"{node}/{manifests.DRIVER}"}
    if number % 2:
        request, more = manifests.request("1g.10gb"), {}
        place["device"] = f"{gpu}-mig-1g10gb-19-{number // GPUS % 7}"
    else:
        request, more = (
            manifests.share("10Gi", 10),
            {"consumedCapacity": {"memory": "10Gi", "compute": "10", "shares": "1"}},
        )
        place |= {"device": gpu, "shareID": str(uuid.uuid4())}
    name = f"{node}-worker-{number}"
    claim = api.request("POST", path, manifests.claim(f"{name}-gpu", [request]))
    selector = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Prepared",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    claim["status"] = {
        "allocation": {"devices": {"results": [place | more | {"request": "gpu"}]}, "nodeSelector": selector},
        "reservedFor": [{"resource": "pods", "name": name, "uid": str(uuid.uuid4())}],
        "devices": [place | {"conditions": [ready], "data": {"kind": "DeviceSetup", "uuid": f"GPU-{uuid.uuid4()}"}}],
    }
    return api.request("PUT", f"{path}/{name}-gpu/status", claim)


def add_node(api, view, number, claims, port):
    """Gives its address, and the usage that its plugin would serve there."""
    name, address = f"node-{number:04}", f"127.1.{number // 250}.{number % 250 + 1}:{port}"
    status = {"conditions": [{"type": "Ready", "status": "True"}], "images": IMAGES}
    node = api.request("POST", NODES, {"metadata": {"name": name}, "status": status})
    made, site = (
        [add_claim(api, name, each) for each in range(claims)],
        Site(name, manifests.DRIVER, host=Host(usage_address=address)),
    )
    blank, statuses, usage = device_status(view, (), Standing(offers=("Whole", "Share", "MIG")), site, {}, None), [], {}
    for index in range(GPUS):
        gpu = blank.model_copy(update={"name": f"gpu-{index}", "index": index, "uuid": f"GPU-{uuid.uuid4()}"})
        held = [
            allocated_tenancy(gpu, it, it["status"]["allocation"]["devices"]["results"]) for it in made[index::GPUS]
        ]
        statuses.append(with_tenants(gpu, [it.model_copy(update={"prepared": True}) for it in held], mig_enabled=False))
        tenants = {it.key: TenantUsage(memory_mib=4096, compute_percent=7) for it in held}
        usage[gpu.uuid] = GpuUsage(memory_mib=4096 * len(held), compute_percent=20, tenants=tenants)
    for each in plan_device_writes(statuses, [], node["metadata"]).create:
        api.request("POST", DEVICES, each)
    return address, Usage(gpus=usage).model_dump_json(by_alias=True).encode()


def play_plugins(pages, port):
    async def answer(request):
        return web.Response(body=pages[request.host])

    async def serve():
        await (runner := web.ServerRunner(web.Server(answer, access_log=None))).setup()
        for address in pages:
            await web.TCPSite(runner, address.partition(":")[0], port).start()
        await asyncio.Event().wait()

    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()


def timed(work, runs):
    seconds = []
    for _ in range(runs):
        time.sleep(3)  # for the controller's round, which the last run set off
        began = time.monotonic()
        work()
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.top_node", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--claims-per-node", type=int, default=10)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Sandbox(Path(directory), []) as cluster:
        api, processes, port, view = cluster.api, Processes(cluster.paths), free_port(), idle_view("h100")
        for name in ("kube-scheduler", "kube-controller-manager"):  # they would free the claims, which have no pods
            psutil.Process(processes.pid(name)).kill()
        objects.install(api, cluster.paths, processes)
        eventually(lambda: can_get(api, DEVICES))
        cluster.kubectl("delete", "validatingwebhookconfigurations", "--all")
        with ThreadPoolExecutor(4) as threads:
            pages = dict(
                threads.map(lambda n: add_node(api, view, n, options.claims_per_node, port), range(options.nodes))
            )
        play_plugins(pages, port)
        program = [Path(sysconfig.get_path("scripts"), "kubectl-gpu"), f"--kubeconfig={cluster.paths.kubeconfig}"]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

        def top(*more):
            return subprocess.check_output([*program, "top", "node", *more], text=True, env=environment).splitlines()

        def lists_alone():
            with ThreadPoolExecutor() as threads:
                return sum(map(len, threads.map(lambda path: api.read(path, 60), (DEVICES, CLAIMS, NODES))))

        eventually(lambda: not any(line.split()[4] == "unknown" for line in top() if line.startswith("  gpu-")), 300)
        lines = top("-d")
        print(f"{options.nodes} nodes, {options.nodes * GPUS} GPUs, {options.nodes * options.claims_per_node} claims")
        print(*lines[:2], *lines[-1:], f"Widest of {len(lines)} lines: {max(map(len, lines))}", sep="\n")
        server = timed(lists_alone, options.runs)
        print(f"The API server's three lists, {lists_alone() / 1e6:.0f} MB: {server:.2f} s")
        for more in ((), ("-d",), ("-o", "wide"), ("-o", "json")):
            before = sum(os.times()[2:4])
            seconds = timed(lambda more=more: top(*more), options.runs)
            own = (sum(os.times()[2:4]) - before) / options.runs
            name = " ".join(("top node", *more))
            print(f"{name:20} {seconds:.2f} s, or {seconds - server:.2f} s beyond those; {own:.2f} s of CPU")
        print(f"The controller: {psutil.Process(processes.pid('controller')).memory_info().rss / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
