"""What the scheduler gave each pod."""

import warnings

from dra_driver.kube.api import RESOURCE_API
from dra_driver.model.common.quantity import MIB, parse_quantity
from dra_driver.model.kube.claim import claim_names, results_of
from tests.support import eventually


def results(cluster, pod):
    namespace = pod["metadata"]["namespace"]
    claims = (f"{RESOURCE_API}/namespaces/{namespace}/resourceclaims/{name}" for name in claim_names(pod).values())
    return [result for path in claims for result in results_of(cluster.api.get(path))]


def grants(cluster, pod):
    """For each device: a MIG profile, "whole", or a share's MiB and percent."""
    offered = cluster.offered(pod["spec"]["nodeName"])
    found = []
    for result in results(cluster, pod):
        device = offered[result["device"]]
        has = {name: parse_quantity(each["value"]) for name, each in device["capacity"].items()}
        took = {name: parse_quantity(it) for name, it in result.get("consumedCapacity", {}).items()} or has
        if profile := device["attributes"].get("profile"):
            found.append(profile["string"])
        elif "-slot-" not in result["device"] and took["memory"] >= has["memory"] and not took.get("compute"):
            found.append("whole")
        else:
            found.append((took["memory"] // MIB, took["compute"]))
    return found


def run(cluster, text, count):
    """Applies it and waits. In a burst the 1.34.3 scheduler can book a device twice, and then it is applied afresh."""

    def outcome():
        pods = {each["metadata"]["uid"]: each["status"]["phase"] for each in cluster.pods()}
        events = cluster.api.get("/api/v1/events", fieldSelector="reason=FailedPrepareDynamicResources")["items"]
        refused = (it["message"] for it in events if it["involvedObject"]["uid"] in pods)
        return list(pods.values()).count("Running") == count or next(refused, None)

    for _ in range(2):
        cluster.kubectl("apply", "-f", "-", input=text)
        said = eventually(outcome)
        if said is True:
            return cluster.running(count)
        assert "has no room" in said or "is not free" in said, said
        warnings.warn(f"applying it again, after {said}", stacklevel=2)
        cluster.clear()
    raise AssertionError(said)
