"""Which pool governs a GPU."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dra_driver.model.api.pool import GpuPool, PoolSpec
from dra_driver.model.common.decoding import decode
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.applied_config import PoolPolicy
from dra_driver.planning.gpu.shutdown_request import mig_manager_rules

# A change to these moves no offer, and so waits for no GPU to be idle.
_NOT_APPLIED = (
    "node_selector",
    "gpus",
    "placement",
    "pricing",
    "budget",
    "tflops",
    "overrun_policy",
    "namespace_selector",
    "preemption",
    "update_strategy",
    "remediation",
    "rebalancing",
    "maintenance_windows",
    "idle",
    "turn_length",
    "resize_policy",
)


@dataclass(frozen=True)
class Defaults:
    """For GPUs that no pool selects: the two settings of NVIDIA's chart that say how GPUs are offered."""

    switch_mig_mode: bool = False
    consumable_shares: str | int | None = None

    def spec_for(self, gpu: Gpu) -> PoolSpec:
        modes = None
        if self.switch_mig_mode and gpu.switches_mig_mode_live:
            modes = ["Whole", "Share", "MIG"] if self.consumable_shares else ["Whole", "MIG"]
        return decode(PoolSpec, {"modes": modes, "share": {"consumableShares": self.consumable_shares}})


def pools_selecting(gpu: Gpu, node_labels: Mapping[str, str], pools: Iterable[GpuPool]) -> list[GpuPool]:
    """The first governs. It is the oldest, so that adding a pool never takes a GPU from another."""
    selecting = (pool for pool in pools if pool.selects_node(node_labels) and pool.selects_gpu(gpu))
    return sorted(selecting, key=lambda pool: (pool.metadata.creation_timestamp, pool.metadata.name))


def policy_for(
    gpu: Gpu, node_labels: Mapping[str, str], pools: Iterable[GpuPool], defaults: Defaults | None = None
) -> PoolPolicy:
    policy = PoolPolicy(spec=(defaults or Defaults()).spec_for(gpu))
    for pool in pools_selecting(gpu, node_labels, pools)[:1]:
        policy = PoolPolicy(pool=pool.metadata.name, spec=pool.spec.model_copy(update=dict.fromkeys(_NOT_APPLIED)))
    is_managed = gpu.supports_mig and mig_manager_rules(node_labels)
    return policy.model_copy(update={"mig_is_managed": True}) if is_managed else policy
