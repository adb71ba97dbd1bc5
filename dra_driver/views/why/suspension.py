"""What suspending does to a running pod, or why it leaves the pod alone."""

from collections.abc import Iterator

from dra_driver.model.api.usage import LOST, SUSPENDED, WAITING, Suspension
from dra_driver.views import text
from dra_driver.views.fleet import FleetGpu, fleet_of, holder_of
from dra_driver.views.why.answer import Answer
from dra_driver.views.why.pod_state import PodState


def diagnose_running(state: PodState, held: tuple[str, ...]) -> Answer:
    node = state.pod.node_name
    uids = {each.claim.uid for each in state.own_claims if each.claim}
    own = [
        (gpu, tenant.device, suspension)
        for gpu in fleet_of(state.devices, (), state.usage)
        for tenant in gpu.status.tenants
        for suspension in [gpu.usage_of(tenant).suspension]
        if suspension and tenant.claim_uid in uids
    ]
    states = {suspension.state for _, _, suspension in own}
    details = (*held, *(it for gpu, device, each in own for it in _details(gpu, device, each, state.pod.namespace)))
    if LOST in states:
        return Answer("ResumeFailed", "CUDA could not suspend or resume one of its processes", details, "restart it")
    if WAITING in states:
        return Answer("WaitsForMemory", f"it waits for GPU memory on {node}", details)
    if SUSPENDED in states:
        return Answer("Suspended", f"it is suspended on {node}, until its next CUDA call", details)
    return Answer("NotWaiting", f"it does not wait: it is {state.pod.phase} on {node}", details)


def _details(gpu: FleetGpu, device: str, own: Suspension, namespace: str) -> Iterator[str]:
    if own.freed_mib:
        yield f"{text.memory(own.freed_mib)} of its share of {device} is in host memory"
    if own.state == WAITING:
        yield f"it has waited for {text.duration(own.waiting_seconds)}, and tenants take turns on {device}"
        for tenant in gpu.status.tenants:
            other = gpu.usage_of(tenant).suspension
            if other and other is not own and (other.obstacle or other.exemption):
                who = holder_of(tenant) if tenant.namespace == namespace else "a tenant of another namespace"
                yield f"{who} keeps its memory: {other.obstacle or other.exemption}"
    if own.obstacle:
        yield f"its share of {device} cannot be suspended: {own.obstacle}"
    elif own.exemption:
        yield f"its share of {device} is suspended only by hand: {own.exemption}"
