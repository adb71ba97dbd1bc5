"""Putting one of the driver's scheduling gates on a pod, and taking it off."""

from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod


def gates_of(pod: Object) -> list[Object]:
    return pod["spec"].get("schedulingGates") or []


def gated(pod: Object, gate: str, *, is_wanted: bool) -> Object:
    """A new pod comes to a webhook again if a later one changes it, and may then have to lose the gate."""
    others = [each for each in gates_of(pod) if each != {"name": gate}]
    if is_wanted == (others != gates_of(pod)):
        return pod
    return pod | {"spec": pod["spec"] | {"schedulingGates": others + [{"name": gate}] * is_wanted}}


def ungating(pod: Pod, gate: str) -> Object:
    """A merge patch for the spec of a stored pod."""
    return {"schedulingGates": [{"name": name} for name in pod.gates if name != gate] or None}
