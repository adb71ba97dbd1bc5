"""A real API server and controller, and a fleet of made-up nodes for them."""

import asyncio
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
from aiohttp import web

from dra_driver.kube.api import DEVICES, NODES, POOLS, RESOURCE_API, SLICES, namespaced
from dra_driver.model.api.device import Host
from dra_driver.model.api.history import Subject
from dra_driver.model.api.usage import GpuUsage, TenantUsage, Usage
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.planning.metrics.history import observation_of
from dra_driver.planning.slices.publishing import owned_by
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status, plan_device_writes
from dra_driver.planning.status.tenancies import allocated_tenancy, with_tenants
from dra_driver.sandbox import objects
from dra_driver.sandbox.binaries import KUBERNETES_VERSION
from dra_driver.sandbox.control_plane import can_get, free_port
from dra_driver.sandbox.processes import Processes
from dra_driver.system.serving.tls import self_signed_context
from tests.support import eventually, gpus, manifests
from tests.support.admission import idle_view
from tests.support.cluster import Sandbox
from tests.support.snapshots import on_node

GPUS = 8
WEBHOOKS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
NODE_SIZE = {"cpu": "96", "memory": "1Ti", "pods": "110"}
CLAIMS = f"{RESOURCE_API}/resourceclaims"
# As on a real node, whose list of images is most of its size.
IMAGES = [
    {"names": [f"registry.example/image-{n}@sha256:{'0' * 64}", f"registry.example/image-{n}:1"], "sizeBytes": n}
    for n in range(30)
]


def add_pod(api, node, name):
    """Gives its UID."""
    spec = manifests.workload("", node=node)[1]["spec"] | {"nodeName": node}
    spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": f"{name}-gpu"}]
    pod = api.request("POST", namespaced("/api/v1", "default", "pods"), {"metadata": {"name": name}, "spec": spec})
    return pod["metadata"]["uid"]


def add_claim(api, node, number, *, is_partition, has_pod):
    """A share or a partition, with the status that the scheduler and the plugin would give it."""
    gpu = f"gpu-{number % GPUS}"
    path = namespaced(RESOURCE_API, "default", "resourceclaims")
    place = {"driver": manifests.DRIVER, "pool": f"{node}/{manifests.DRIVER}"}
    if is_partition:
        request = manifests.request("1g.10gb")
        more = {}
        place["device"] = f"{gpu}-mig-1g10gb-19-{number // GPUS % 7}"
    else:
        request = manifests.share("10Gi", 10)
        more = {"consumedCapacity": {"memory": "10Gi", "compute": "10", "shares": "1"}}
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
    uid = add_pod(api, node, name) if has_pod else str(uuid.uuid4())
    claim["status"] = {
        "allocation": {"devices": {"results": [place | more | {"request": "gpu"}]}, "nodeSelector": selector},
        "reservedFor": [{"resource": "pods", "name": name, "uid": uid}],
        "devices": [place | {"conditions": [ready], "data": {"kind": "DeviceSetup", "uuid": f"GPU-{uuid.uuid4()}"}}],
    }
    return api.request("PUT", f"{path}/{name}-gpu/status", claim)


def add_node(api, view, number, claims, port, *, pods=False, slices=()):
    """Gives its address, and the usage that its plugin would serve there. With `slices`, its claims are all shares."""
    name = f"node-{number:04}"
    address = f"127.1.{number // 250}.{number % 250 + 1}:{port}"
    status = {"conditions": [{"type": "Ready", "status": "True"}], "images": IMAGES, "allocatable": NODE_SIZE}
    node = api.request("POST", NODES, {"metadata": {"name": name}, "status": status})
    if slices:
        api.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})
    # An empty one shows that its plugin runs.
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    empty = {"metadata": {"name": name}, "spec": {"driver": manifests.DRIVER, "nodeName": name, "pool": pool}}
    for each in on_node(slices, name) or [empty]:
        api.request("POST", SLICES, each | {"metadata": each["metadata"] | owned_by(node["metadata"])})
    made = [add_claim(api, name, each, is_partition=each % 2 and not slices, has_pod=pods) for each in range(claims)]
    site = NodeFacts(name, manifests.DRIVER, host=Host(usage_address=address))
    blank = device_status(view, (), OfferedModes(view.policy, ("Whole", "Share", "MIG")), site, {}, None)
    statuses = []
    usage = {}
    for index in range(GPUS):
        gpu = blank.model_copy(update={"name": f"gpu-{index}", "index": index, "uuid": f"GPU-{uuid.uuid4()}"})
        held = [allocated_tenancy(gpu, it, it.results) for it in map(ResourceClaim.of, made[index::GPUS])]
        statuses.append(with_tenants(gpu, [it.model_copy(update={"prepared": True}) for it in held], mig_enabled=False))
        tenants = {it.key: TenantUsage(memory_mib=4096, compute_percent=7) for it in held}
        workload = [Subject("default", "Deployment", f"app-{number}", "gpu")]
        seen = [observation_of(gpu, it, tenants[it.key], workload) for it in held]
        usage[gpu.uuid] = GpuUsage(memory_mib=4096 * len(held), compute_percent=20, tenants=tenants, observations=seen)
    for each in plan_device_writes(statuses, [], node["metadata"]).create:
        api.request("POST", DEVICES, each)
    return address, Usage(gpus=usage).model_dump_json(by_alias=True).encode()


def play_plugins(pages, port):
    async def answer(request):
        return web.Response(body=pages[request.host])

    async def serve():
        context = self_signed_context("127.0.0.1")
        runner = web.ServerRunner(web.Server(answer, access_log=None))
        await runner.setup()
        for address in pages:
            await web.TCPSite(runner, address.partition(":")[0], port, ssl_context=context).start()
        await asyncio.Event().wait()

    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()


@contextmanager
def control_plane(*, scheduler=False, controller_manager=False, gates="all", validates=False):
    """Left to run, the scheduler and the controller manager would free the claims that are allocated by hand."""
    with tempfile.TemporaryDirectory() as directory, Sandbox(Path(directory), [], gates) as cluster:
        processes = Processes(cluster.paths)
        eventually(lambda: can_get(cluster.api, namespaced("/api/v1", "default", "serviceaccounts", "default")))
        for name, is_kept in {"kube-controller-manager": controller_manager, "kube-scheduler": scheduler}.items():
            if not is_kept:
                process_of(cluster, name).kill()
        objects.install(cluster.api, cluster.paths, processes)
        eventually(lambda: can_get(cluster.api, DEVICES, POOLS) and objects.webhook_answers(cluster.api))
        if not validates:
            cluster.kubectl("delete", "validatingwebhookconfigurations", "--all")
        yield cluster


@contextmanager
def without_controller(cluster):
    """And without its webhooks."""
    command = cluster.stop_controller()
    stored = cluster.kubectl("get", WEBHOOKS, "-o", "json").stdout
    cluster.kubectl("delete", WEBHOOKS, "--all")
    yield
    cluster.kubectl("create", "-f", "-", input=stored)
    cluster.start_controller(command)


def process_of(cluster, name):
    return psutil.Process(Processes(cluster.paths).pid(name))


def cpu_seconds(process):
    """By the process's own clock, since /proc counts only in ticks of 10 ms."""
    return time.clock_gettime(~process.pid << 3 | 2)


def add_fleet(api, numbers, claims, *, pods=False, pool=None):
    """With plugins that answer the controller for as long as this process lasts.

    With the spec of a `pool`, its GPUs are in that pool and on offer.
    """
    port = free_port()
    view = idle_view("h100", **pool or {})
    slices = gpus.slices(f"h100:{GPUS}", KUBERNETES_VERSION, **pool) if pool else []
    add = partial(add_node, api, view, claims=claims, port=port, pods=pods, slices=slices)
    with ThreadPoolExecutor(4) as threads:
        play_plugins(dict(threads.map(add, numbers)), port)
