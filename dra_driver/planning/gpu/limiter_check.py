"""Where the limiter is checked, and what a failure does to a GPU's policy."""

from collections.abc import Iterable

from dra_driver.model.api.device import FAILED, LimiterCheck
from dra_driver.model.api.pool import MOST_CONTEXT_MIB
from dra_driver.model.hardware.gpu import ComputeMode, Gpu, Partition
from dra_driver.model.state.applied_config import PoolPolicy
from dra_driver.planning.gpu.view import GpuView


def places_to_check(views: Iterable[GpuView]) -> list[Gpu | Partition]:
    """Where CUDA runs with no change of a setting and no claim is, the best first.

    A whole GPU has the largest context, and the scheduler comes to a node's last GPU last.
    """
    idle = [view for view in views if view.record.is_empty and not view.state.fabric_trouble]
    idle.sort(key=lambda view: -view.gpu.index)
    whole = (view for view in idle if not view.state.mig_enabled and view.state.compute_mode is ComputeMode.DEFAULT)
    return [*(view.gpu for view in whole), *(each for view in idle for each in view.foreign_partitions[-1:])]


def gpu_of(place: Gpu | Partition) -> Gpu:
    return place.gpu if isinstance(place, Partition) else place


def as_run_on(place: Gpu | Partition, check: LimiterCheck) -> LimiterCheck:
    """A GPU with no memory of its own counts all of the host's use, which says nothing of a context."""
    is_sound = gpu_of(place).memory_bytes and 0 < (check.context_mib or 0) <= MOST_CONTEXT_MIB
    profile = place.profile_name if isinstance(place, Partition) else None
    return check.model_copy(update={"context_mib": check.context_mib if is_sound else None, "profile": profile})


def with_limiter_check(policy: PoolPolicy, check: LimiterCheck | None) -> PoolPolicy:
    is_barred = check and check.result == FAILED and policy.uses_limiter
    return policy.model_copy(update={"limiter_fails": True}) if is_barred else policy


def why_no_shares(gpu: Gpu, check: LimiterCheck | None) -> str:
    """For a GPU whose check has failed."""
    return (
        f"a CUDA program that works on {gpu.product_name} with NVIDIA's driver {gpu.driver_version} fails under the "
        f"limiter ({check and check.message}); use whole GPUs, or a GPUPool with share.enforce: []"
    )
