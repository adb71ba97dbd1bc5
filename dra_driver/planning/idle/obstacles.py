"""Why a share is left alone. Each reason is a clause about the share, with any remedy after a semicolon."""

from collections.abc import Sequence

from dra_driver.model.api.device import FAILED, PASSED, LimiterCheck
from dra_driver.model.api.maintenance.idle import IdleRule
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.record import GpuRecord, PreparedDevice
from dra_driver.model.state.tenant import ProcessState, ShareReport
from dra_driver.planning.idle.pods import NodePod

OLDEST_DRIVER = 580
BESIDE_OLDER_LIMITER = "a share of its GPU was prepared before the upgrade of this driver; let that share's pods end"
TURNED_OFF = "no pool turns suspending on for its GPU; give its GPUPool an idle rule with suspendAfter"
NO_LIMITER = "the limiter is not loaded for every tenant of its GPU; remove share.enforce: [] from its pool"
REFUSED = "NVIDIA's driver refuses to checkpoint one of its processes"
NO_HOST_MEMORY = "the node has too little free memory for a copy of its GPU memory"
OVER_MEMORY_LIMIT = "a copy of its GPU memory would not fit under its container's memory limit; raise that limit"
UNKNOWN_MEMORY_LIMIT = "the plugin cannot tell how much room its container's memory limit leaves"
TOO_FULL = "it is so full that its neighbours could leave it no room to resume, and its pool oversells no memory"

# In the order of `enum share_obstacle` in share.h, which begins at 1.
_OF_PROCESSES = (
    REFUSED,
    "it has used managed memory",
    "it has shared GPU memory with another process or device",
    "it uses NCCL",
    "one of its processes sees several GPUs; give each process one, with CUDA_VISIBLE_DEVICES",
    "its container has shares of this GPU from several claims",
    "it uses video, graphics or OpenCL on the GPU",
    "one of its libraries calls CUDA past the limiter",
    "NVML does not work in its container",
    "its seccomp profile or the node's kernel lacks the system call membarrier",
    "it takes nearly all of the GPU's memory",
    "it waits for memory while it captures a CUDA graph",
    "its work on the GPU did not pause within a minute when it was last asked",
)

_LARGEST_MARGIN_MIB = 256
_MARGINS_IN_A_GPU = 32


def margin_mib(gpu: Gpu) -> int:
    """For what neighbours take without asking while a process resumes: kernels' code and stacks."""
    return max(1, min(_LARGEST_MARGIN_MIB, (gpu.usable_mib or 0) // _MARGINS_IN_A_GPU))


def why_not_this_model(gpu: Gpu) -> str | None:
    if int(gpu.driver_version.partition(".")[0]) < OLDEST_DRIVER:
        return f"NVIDIA's driver {gpu.driver_version} cannot checkpoint it; update that to {OLDEST_DRIVER} or later"
    return None if gpu.usable_mib else "its GPU has no memory of its own"


def why_not_on(gpu: Gpu, record: GpuRecord, check: LimiterCheck) -> str | None:
    """Of all the GPU's shares."""
    uses = [use for _, use in record.uses(released=False)]
    if any(use.ref.slot for use in uses):
        return "it is on a MIG partition, which NVIDIA's driver cannot checkpoint"
    if not all(use.bounds for use in uses):
        return NO_LIMITER
    if why := why_not_this_model(gpu):
        return why
    if check.result == PASSED:
        return None
    outcome = "has failed" if check.result == FAILED else "has not run"
    return f"the node's check of suspending {outcome}: {check.message}"


def why_not(use: PreparedDevice, report: ShareReport, pods: Sequence[NodePod]) -> str | None:
    if use.daemon:
        return "it runs under MPS, which NVIDIA's driver cannot checkpoint"
    return why_not_its_processes(report) if pods else "the plugin does not know its pod"


def why_not_its_processes(report: ShareReport) -> str | None:
    if report.has(ProcessState.FAILED):
        return "CUDA has given up one of its processes"
    if report.has(ProcessState.SILENT):
        return "one of its processes does not answer, as when it is stopped or is one of more than 48"
    obstacle = next((each.obstacle for each in report.processes if each.obstacle), 0)
    return _OF_PROCESSES[obstacle - 1 if obstacle <= len(_OF_PROCESSES) else 0] if obstacle else None


def why_only_by_hand(rule: IdleRule, qos: str, pods: Sequence[NodePod]) -> str | None:
    if not rule.suspend_after:
        return f"its pool has no suspendAfter for the QoS {qos}"
    return "its pod has opted out" if rule.allow_opt_out and any(each.opts_out for each in pods) else None
