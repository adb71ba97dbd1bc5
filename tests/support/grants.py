"""What the scheduler gave each pod."""

from dra_driver.kube.api import RESOURCE_API
from dra_driver.kube.claims import claim_names
from dra_driver.model.claim import results_of
from dra_driver.model.quantity import MIB, parse_quantity


def results(cluster, pod):
    namespace = pod["metadata"]["namespace"]
    claims = (f"{RESOURCE_API}/namespaces/{namespace}/resourceclaims/{name}" for name in claim_names(pod).values())
    return [result for path in claims for result in results_of(cluster.api.get(path))]


def grants(cluster, pod):
    """For each device: a MIG profile, "whole", or a share's MiB and percent."""
    offered, found = cluster.offered(pod["spec"]["nodeName"]), []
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
