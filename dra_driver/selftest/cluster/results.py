"""Turning a test pod's status, its Events and its client's report into an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from dra_driver.model.api.device import CORDONED, HEALTHY, DeviceStatus
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB
from dra_driver.selftest.cluster.claims import PlannedClaim
from dra_driver.selftest.outcome import Outcome
from dra_driver.views import text
from dra_driver.views.fleet import node_state
from dra_driver.views.requests import described

_FATAL_WAITING_REASONS = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")
_NODE_IS_FULL = ("Insufficient cpu", "Insufficient memory", "Too many pods")
_NO_CLAIM = "FailedResourceClaimCreation"
_SIZE_TOLERANCE = 0.1  # CUDA and NVML differ by what the driver keeps
_UNFILLED_MIB = 64


class _Report(BaseModel):
    """As gpu/cuda_client.py prints it."""

    ok: bool
    error: str | None = None
    uuid: str | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None
    filled_bytes: int = 0
    refused: bool = False


@dataclass(frozen=True)
class Progress:
    pod: Object | None
    events: Sequence[Object]
    """The warnings about the pod, or without one about the Job."""

    @property
    def warnings(self) -> list[Object]:
        """The template is made just after the Job that owns it, so the pod may miss it at first."""
        return [it for it in self.events if it["reason"] != _NO_CLAIM or "not found" not in it.get("message", "")]

    @property
    def state(self) -> Object:
        statuses = (self.pod or {}).get("status", {}).get("containerStatuses", ())
        return next((each["state"] for each in statuses if each["name"] == "client"), {})

    @property
    def unschedulable(self) -> str | None:
        conditions = (self.pod or {}).get("status", {}).get("conditions", ())
        refusals = (it for it in conditions if (it["type"], it["status"]) == ("PodScheduled", "False"))
        return next((each.get("message", "") for each in refusals), None)

    @property
    def obstacle(self) -> str:
        """The most likely reason why the pod has not ended."""
        if "running" in self.state:
            return "the client hangs"
        if self.unschedulable:
            return f"the scheduler says: {self.unschedulable}"
        since_bound = [each for each in self.warnings if each["reason"] != "FailedScheduling"]
        if since_bound:
            last = max(since_bound, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")
            return f"{last['reason']}: {last.get('message', '')}"
        return "its node has not started it" if self.pod else "the Job has made no pod"


def node_check(node: Object, gpus: Sequence[DeviceStatus], *, has_slices: bool) -> Outcome:
    name = node["metadata"]["name"]
    if node_state(node).startswith("NotReady"):
        return Outcome("node", "failed", f"{name} is not ready")
    if not gpus:
        return Outcome("node", "failed", f"{name} reports no GPU; kubectl gpu doctor says why")
    if unhealthy := [
        f"{gpu.name} is {gpu.state}: {gpu.message}" for gpu in gpus if gpu.state not in (HEALTHY, CORDONED)
    ]:
        return Outcome("node", "failed", f"on {name}, {'; '.join(unhealthy)}")
    if not has_slices:
        return Outcome("node", "failed", f"{name} has no ResourceSlice; kubectl gpu doctor says why")
    return Outcome("node", "passed", f"{name} has {text.counted(len(gpus), 'healthy GPU')}")


def refusal(name: str, message: str) -> Outcome:
    """The API server refused the Job, its pod or its claim."""
    is_quota = "exceeded quota" in message or "which cannot be charged" in message
    return Outcome(name, "skipped" if is_quota else "failed", message)


def outcome_of(name: str, claim: PlannedClaim, progress: Progress) -> Outcome | None:
    """None while the pod may still give a result."""
    status = (progress.pod or {}).get("status", {})
    waiting = progress.state.get("waiting", {})
    if ended := progress.state.get("terminated"):
        return _outcome_of_client(name, claim, ended)
    if status.get("phase") == "Failed":
        return Outcome(name, "failed", f"the pod failed: {status.get('reason', '')} {status.get('message', '')}")
    if waiting.get("reason") in _FATAL_WAITING_REASONS:
        return Outcome(name, "failed", f"the pod cannot start: {waiting['reason']}: {waiting.get('message', '')}")
    if any(words in (progress.unschedulable or "") for words in _NODE_IS_FULL):
        return Outcome(name, "skipped", f"the node has no room for a pod: {progress.unschedulable}")
    for event in progress.warnings:
        if event["reason"] in (_NO_CLAIM, "FailedCreate"):
            return refusal(name, event.get("message", ""))
    return None


def _outcome_of_client(name: str, claim: PlannedClaim, ended: Object) -> Outcome:
    message = ended.get("message", "")
    try:
        report = _Report.model_validate_json(message)
    except ValidationError:
        how = f"{ended.get('reason', 'Error')}, with status {ended.get('exitCode')}"
        return Outcome(name, "failed", f"the client on {claim.gpu.name} gave no result ({how}): {message[-500:]}")
    what = f"{described(claim.request)} on {claim.gpu.name}"
    if fault := _fault_in(report, claim):
        return Outcome(name, "failed", f"{what}: {fault}")
    limit = f", and was refused beyond {text.memory((report.total_bytes or 0) // MIB)}" if claim.is_limited else ""
    return Outcome(name, "passed", f"{what} computed the right result{limit}")


def _fault_in(report: _Report, claim: PlannedClaim) -> str | None:
    if not report.ok:
        return report.error or "the client failed"
    if not ((report.uuid or "").startswith("MIG-") if claim.is_partition else report.uuid == claim.gpu.uuid):
        return f"CUDA gave the container {report.uuid}, which is not its device"
    total_mib = (report.total_bytes or 0) // MIB
    booked_mib = claim.memory_mib
    free_mib = (report.free_bytes or 0) // MIB
    filled_mib = report.filled_bytes // MIB
    if claim.is_limited and (total_mib > booked_mib or not report.refused):
        return f"the limiter does not hold it to {booked_mib}Mi: it saw {total_mib}Mi, and took {filled_mib}Mi"
    if claim.is_limited and filled_mib < free_mib - _UNFILLED_MIB:
        return f"it was refused after {filled_mib}Mi, with {free_mib}Mi free"
    has_its_size = booked_mib and (claim.is_limited or claim.mode != "Share")
    if has_its_size and abs(total_mib - booked_mib) > _SIZE_TOLERANCE * booked_mib:
        return f"CUDA gave the container {total_mib}Mi, and it booked {booked_mib}Mi"
    return None
