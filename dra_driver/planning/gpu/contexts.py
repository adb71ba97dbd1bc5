"""What a share is charged for each CUDA context."""

from dra_driver.model.hardware.gpu import Gpu, Partition
from dra_driver.model.state.record import PreparedDevice
from dra_driver.planning.gpu.view import GpuView

# A context grows with the multiprocessors that it can use. One with half of an H200's took at most this.
_SMALL_CONTEXT_MIB = 320
_LARGE_CONTEXT_MIB = 530  # as public logs show for GPUs of 80 GB
_LARGE_GPU_MIB = 36 << 10
_PERCENT_FOR_HALF_A_GPU = 60


def context_mib(view: GpuView, partition: Partition | None = None, thread_percentage: int | None = None) -> int:
    """The pool's figure, or else what the limiter's check measured, or else a guess. `thread_percentage` is MPS's."""
    chosen = view.policy.spec.share.context_mib
    if chosen is not None:
        return chosen
    check = view.limiter_check
    measured = check.context_mib if check else None
    profile = check.profile if check else None
    if measured and partition and profile == partition.profile_name:
        return measured
    whole = measured if measured and not profile else _guess(view.gpu)
    part = (thread_percentage or 100) / 100
    if partition:
        part *= partition.resources.multiprocessors / view.gpu.mig_totals.multiprocessors
    if part > 0.5:
        return whole
    return min(whole, max(_SMALL_CONTEXT_MIB, whole * _PERCENT_FOR_HALF_A_GPU // 100))


def why_too_small(use: PreparedDevice) -> str | None:
    """Such a share is still of use to a pod that only calls NVML."""
    bounds = use.bounds
    if not (bounds and bounds.memory_mib and bounds.memory_mib <= bounds.context_mib):
        return None
    return (
        f"the share of {use.device} has {bounds.memory_mib}Mi, but each CUDA process needs {bounds.context_mib}Mi "
        "for its context alone, so CUDA will be out of memory; ask for that much more than the program allocates"
    )


def _guess(gpu: Gpu) -> int:
    return _LARGE_CONTEXT_MIB if (gpu.usable_mib or 0) >= _LARGE_GPU_MIB else _SMALL_CONTEXT_MIB
