"""The refusal of a share that a cluster without DRAConsumableCapacity could serve only with a whole GPU."""

from collections.abc import Iterable

from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY
from dra_driver.planning.translation.fleet import GpuKind

_USUAL_SLOTS = 8


def why_not_rounded_up(memory_mib: int, kinds: Iterable[GpuKind]) -> str:
    """`kinds` are the GPUs that the request allows, the commonest first."""
    kind = next((each for each in kinds if (each.usable_mib or 0) >= max(memory_mib, 1)), None)
    fitting = (kind.usable_mib or 0) // memory_mib if kind and memory_mib else 0
    slots = fitting if 1 < fitting < _USUAL_SLOTS else _USUAL_SLOTS
    models = f"gpus: {{models: [{kind.model}]}}, " if kind and kind.pool is not None else ""
    return (
        f"would book a whole GPU, since the cluster has {CONSUMABLE_CAPACITY} off; a GPUPool with the spec "
        f"{{{models}modes: [Share], share: {{slots: {slots}}}}} would serve it. Or ask for a whole GPU, or have an "
        "administrator set the chart's roundUpShares"
    )
