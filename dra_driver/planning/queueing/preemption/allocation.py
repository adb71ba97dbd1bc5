"""A claim's status as kube-scheduler would write it, for the room that was made for its pod.

The scheduler cannot be told to try one pod first. Left to it, each rival would try the room in turn and be refused, and
each time the pod that it is for would find it taken.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import format_bytes
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.allocator import DeviceChoice
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.nodes import node_term

FINALIZER = "resource.kubernetes.io/delete-protection"


def allocated_status(
    claim: Object,
    pod: Pod,
    node: NodeInfo,
    choices: Sequence[DeviceChoice],
    classes: Mapping[str, Object],
    new_id: Callable[[], object],
) -> Object:
    """`choices` are for this claim, and `classes` are by name."""
    results = [_result(node, each, new_id) for each in choices]
    devices = {"results": results, "config": list(_configs(claim, choices, classes))}
    return {
        "allocation": {"devices": devices, "nodeSelector": {"nodeSelectorTerms": [node_term(node.name)]}},
        "reservedFor": [{"resource": "pods", "name": pod.name, "uid": pod.uid}],
    }


def _result(node: NodeInfo, choice: DeviceChoice, new_id: Callable[[], object]) -> Object:
    device, consumed = choice.allocated
    request = choice.alternative
    result: Object = {
        "request": request.name,
        "driver": node.pool.driver,
        "pool": node.pool.name,
        "device": device.name,
    }
    if request.tolerations:
        result["tolerations"] = [each.as_json() for each in request.tolerations]
    if device.is_shared:
        result["shareID"] = str(new_id())
        result["consumedCapacity"] = {name: format_bytes(amount) for name, amount in consumed.items()}
    return result


def _configs(claim: Object, choices: Sequence[DeviceChoice], classes: Mapping[str, Object]) -> Iterator[Object]:
    """A claim's config for a subrequest that was not chosen is left out."""
    chosen = {each.alternative.name: each.alternative.device_class for each in choices}
    for request, device_class in chosen.items():
        for config in classes[device_class]["spec"].get("config", ()):
            yield config | {"source": "FromClass", "requests": [request]}
    names = {*chosen, *(each.request.name for each in choices)}
    for config in claim["spec"]["devices"].get("config") or ():
        if not config.get("requests") or names.intersection(config["requests"]):
            yield config | {"source": "FromClaim"}
