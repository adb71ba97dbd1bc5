"""The size of a node's slices, and the real scheduler's pace on them: in this driver's layout, and in NVIDIA's.

Each node has eight simulated H100s in MIG mode. The sandbox's scheduler may make 500 requests a second, not 50.
"""

import argparse
import json
import time

from benchmarks.made_up import control_plane, process_of
from dra_driver.kube.api import NODES, RESOURCE_API, SLICES, namespaced
from dra_driver.kube.features import probe_features
from dra_driver.model.hardware.gpu import Partition
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.slices.offers import offer_for
from dra_driver.planning.slices.resource_slices import resource_slices
from dra_driver.sandbox.preview import idle_views
from tests.support import gpus, manifests

PODS = namespaced("/api/v1", "default", "pods")
PROFILES = ("1g.10gb", "2g.20gb", "1g.10gb", "3g.40gb")


def ours(node, layout):
    offers = [offer_for(view, layout.abilities) for view in idle_views(gpus.states("h100+mig:8"), {}, [])]
    return resource_slices(offers, layout, driver=manifests.DRIVER, node=node)


def one_for_each_gpu(node, layout):
    """The same devices, with a counter for memory, for each of six kinds of engine and for each memory slice."""

    def counters(amounts, slices):
        named = {name.replace("_", "-"): amount for name, amount in amounts.items()}
        return {name: {"value": str(it)} for name, it in (named | {f"memory-slice-{n}": 1 for n in slices}).items()}

    first, *_ = own = ours(node, layout)
    described, made = gpus.devices(own), []
    for gpu in (state.gpu for state in gpus.states("h100+mig:8")):
        needs, name, devices = [each.resources._asdict() for each in gpu.profiles], f"{gpu.name}-counter-set", []
        for profile, amounts in zip(gpu.profiles, needs, strict=True):
            for slot in profile.slots:
                taken = counters(amounts, range(slot.start, slot.start + slot.size))
                consumed = {"consumesCounters": [{"counterSet": name, "counters": taken}]}
                devices.append(described[Partition(gpu, slot).name] | consumed)
        most = counters({key: max(each[key] for each in needs) for key in needs[0]}, range(8))
        assert len(most) == 15
        spec = {
            "sharedCounters": [{"name": name, "counters": most}],
            "devices": sorted(devices, key=lambda it: it["name"]),
        }
        spec["pool"] = first["spec"]["pool"] | {"resourceSliceCount": 8}
        made.append(first | {"metadata": {"name": f"{node}-{gpu.name}"}, "spec": first["spec"] | spec})
    return made


def run(slices_of, nodes, pods):
    """Slices and bytes for each node, and pods a second from the first binding to the last."""
    with control_plane(scheduler=True) as cluster:
        api, scheduler = cluster.api, process_of(cluster, "kube-scheduler")
        layout = layout_for(probe_features(api, driver=manifests.DRIVER, node="probe"))
        for name in (f"node-{number:04}" for number in range(nodes)):
            api.request("POST", NODES, {"metadata": {"name": name}, "status": {"allocatable": {"pods": "110"}}})
            api.request("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})
            for each in (slices := slices_of(name, layout)):
                api.request("POST", SLICES, each)
        for number in range(pods):
            claim = manifests.claim(f"c{number}", [manifests.request(PROFILES[number % len(PROFILES)])])
            api.request("POST", namespaced(RESOURCE_API, "default", "resourceclaims"), claim)
        time.sleep(2 + nodes / 20)  # for the scheduler to have read them
        scheduler.suspend()
        for number in range(pods):
            spec = manifests.workload("")[1]["spec"] | {
                "resourceClaims": [{"name": "gpu", "resourceClaimName": f"c{number}"}]
            }
            last = api.request("POST", PODS, {"metadata": {"name": f"p{number}"}, "spec": spec})
        scheduler.resume()
        bound = {}
        query = {"resourceVersion": last["metadata"]["resourceVersion"], "fieldSelector": "spec.nodeName!="}
        for event in api.watch(PODS, query, 600, metadata_only=True):
            bound.setdefault(event["object"]["metadata"]["uid"], time.monotonic())
            if len(bound) == pods:
                break
        assert len(bound) == pods
        size = len(json.dumps(slices, separators=(",", ":")))
        return len(slices), size, (pods - 1) / (max(bound.values()) - min(bound.values()))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slice_layouts", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--pods", type=int, default=200)
    options = parser.parse_args()
    print("NODES   LAYOUT     SLICES   JSON A NODE   PODS A SECOND")
    for nodes in options.nodes:
        for name, slices_of in (("ours", ours), ("NVIDIA's", one_for_each_gpu)):
            slices, size, pace = run(slices_of, nodes, options.pods)
            print(f"{nodes:<7} {name:10} {slices:<8} {size / 1000:<4.0f} kB       {pace:.1f}", flush=True)


if __name__ == "__main__":
    main()
