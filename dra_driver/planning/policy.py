"""Which pool governs a GPU, and what that allows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dra_driver.model.gpu import Gpu
from dra_driver.model.pool import GpuPool


@dataclass(frozen=True)
class Policy:
    """The defaults hold where no pool does: either mode is offered, and the GPU stays in the one that it is in."""

    pool: str | None = None
    allows_whole: bool = True
    allows_mig: bool = True
    may_switch: bool = False
    overruled: tuple[str, ...] = ()


def policy_for(
    gpu: Gpu, node_labels: Mapping[str, str], pools: Iterable[GpuPool], *, switch_without_pool: bool = False
) -> Policy:
    """Of several pools the oldest wins, so that adding a pool never takes a GPU from another."""
    selecting = [pool for pool in pools if pool.selects_node(node_labels) and pool.selects_gpu(gpu)]
    if not selecting:
        return Policy(may_switch=switch_without_pool and gpu.switches_mig_mode_live)
    winner, *losers = sorted(selecting, key=lambda pool: (pool.metadata.creation_timestamp, pool.metadata.name))
    modes = winner.spec.modes
    return Policy(
        pool=winner.metadata.name,
        allows_whole=modes is None or "Whole" in modes,
        allows_mig=modes is None or "MIG" in modes,
        may_switch=modes is not None and "MIG" in modes and gpu.switches_mig_mode_live,
        overruled=tuple(pool.metadata.name for pool in losers),
    )
