"""The kinds of GPU that a cluster has, which decide what a percentage, a TFLOPS or a slot comes to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.pool import Burst, valid_pools
from dra_driver.model.api.translation import GpuModel
from dra_driver.model.hardware.gpu import tflops_of
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY

# MiB as NVML reports them, the commonest first.
_COMMON_MODELS = {
    "NVIDIA H100 80GB HBM3": 81559,
    "NVIDIA A100-SXM4-80GB": 81920,
    "NVIDIA A100 80GB PCIe": 81920,
    "NVIDIA A100-SXM4-40GB": 40960,
    "NVIDIA A100-PCIE-40GB": 40960,
    "NVIDIA H200": 143771,
    "NVIDIA L4": 23034,
    "NVIDIA L40S": 46068,
    "Tesla T4": 15360,
    "NVIDIA B200": 183359,
    "NVIDIA A10": 23028,
    "NVIDIA A30": 24576,
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": 97887,
}
# Only a GPU can tell its reserve, which moves with the driver's version. Published ones are up to 2.6% of the memory.
_ASSUMED_RESERVE_PERCENT = 3
_USUAL_SLOTS = 8


@dataclass(frozen=True)
class Slots:
    count: int
    memory_mib: int
    compute: int


@dataclass(frozen=True)
class GpuKind:
    """GPUs that are alike to a claim."""

    model: str
    memory_mib: int | None = None
    tflops: float | None = None
    pool: str | None = None
    """Empty for none, and None where it is not known."""
    offers: tuple[str, ...] = ("Whole", "Share", "MIG")
    slots: Slots | None = None
    exclusive: bool = True
    """Whether a claim for the whole of it keeps all others off."""
    profiles: tuple[str, ...] = ()
    """Those on offer. Empty where that is not known, and so are their sizes."""
    partitions_mib: tuple[int, ...] = ()
    """The size of each, or 0."""
    burst: Burst = field(default_factory=Burst)
    reserved_mib: int = 0
    """Of `memory_mib`. Selectors see it, and no share gets it."""
    context_mib: int | None = None
    """What a share is charged for each CUDA context."""
    is_withdrawn: bool = False
    """They offer nothing for now, as while they are cordoned. The other fields say what they will offer."""

    @property
    def usable_mib(self) -> int | None:
        return self.memory_mib and self.memory_mib - self.reserved_mib

    def shareable_mib(self, profile: str | None) -> int | None:
        """Of itself, or of a partition with that profile."""
        if not profile:
            return self.usable_mib
        return dict(zip(self.profiles, self.partitions_mib, strict=False)).get(profile) if "Share" in self.offers else 0


@dataclass(frozen=True)
class Fleet:
    has_capacity: bool
    """Whether the API server keeps a claim's capacity requests."""
    seen: tuple[GpuKind, ...]
    """The commonest first, and the withdrawn last. Empty where there is no cluster to look at."""
    assumed: tuple[GpuKind, ...]
    """For when no GPU that was seen will do, since its node may be yet to come."""
    pools: frozenset[str] = frozenset()
    holding_compute: frozenset[str] = frozenset()
    """The pools that hold a share to its compute."""
    most_sizes: int = 8
    """As many as a request's firstAvailable takes. 1 for Kueue, which takes no such request."""
    is_binding: bool = True
    """False where pods are only checked, and the webhook will work out their sizes for the GPUs that it sees."""


def kind_of(gpu: DeviceStatus) -> GpuKind:
    slots = None
    profiles = gpu.offered_profiles or ()
    sizes = {each.name: each.memory_mib for each in gpu.mig_profiles}
    if gpu.slots:
        memory = min((gpu.virtual.memory_mib or 0) // gpu.slots, gpu.usable_mib or 0)
        slots = Slots(gpu.slots, memory, min(int(gpu.virtual.compute_percent or 0) // gpu.slots, 100))
    return GpuKind(
        model=gpu.model,
        memory_mib=gpu.capacity.memory_mib,
        tflops=gpu.capacity.tflops,
        pool=gpu.pool or "",
        offers=gpu.usual_offers,
        slots=slots,
        exclusive=gpu.exclusive is not False,
        profiles=profiles,
        partitions_mib=tuple(sizes.get(name, 0) for name in profiles),
        reserved_mib=gpu.reserved_memory_mib or 0,
        context_mib=gpu.context_mib,
        is_withdrawn=not gpu.offers,
    )


def fleet_of(
    gpus: Iterable[GpuKind] | Mapping[GpuKind, int],
    pools: Iterable[object],
    models: Sequence[GpuModel],
    *,
    has_capacity: bool,
    slots: int = 0,
) -> Fleet:
    """`gpus` has the kind of each, or their counts. `slots` is how many each of the assumed GPUs has."""
    counted = Counter(gpus)
    specs = {pool.metadata.name: pool.spec for pool in valid_pools(pools)}
    bursts = {name: spec.share.burst for name, spec in specs.items()}
    slots = slots or max((spec.share.slots or 0 for spec in specs.values()), default=0)
    own = {model.name.lower(): model for model in models}

    def amended(kind: GpuKind) -> GpuKind:
        tflops = own[kind.model.lower()].tflops if kind.model.lower() in own else None
        return replace(kind, tflops=tflops or kind.tflops, burst=bursts.get(kind.pool or "", kind.burst))

    holding = (name for name, it in specs.items() if "compute" in it.share.hard_limits or it.share.strategy == "MPS")
    seen = sorted(counted, key=lambda kind: (kind.is_withdrawn, -counted[kind], kind.model, kind.pool or ""))
    assumed = _assumed(models, 0 if has_capacity else slots)
    return Fleet(
        has_capacity, tuple(map(amended, seen)), tuple(map(amended, assumed)), frozenset(bursts), frozenset(holding)
    )


def _assumed(models: Sequence[GpuModel], slots: int) -> Iterable[GpuKind]:
    sizes = {model.name: model.memory or _COMMON_MODELS.get(model.name) for model in models}
    for name, mib in (sizes | {name: mib for name, mib in _COMMON_MODELS.items() if name not in sizes}).items():
        kind = GpuKind(name, mib, tflops_of(name), reserved_mib=(mib or 0) * _ASSUMED_RESERVE_PERCENT // 100)
        yield replace(kind, slots=Slots(slots, (kind.usable_mib or 0) // slots, 100 // slots)) if slots else kind


def why_not_rounded_up(memory_mib: int, kinds: Iterable[GpuKind]) -> str:
    """Refuses a share that only a whole GPU could serve. `kinds` are those that it allows, the commonest first."""
    kind = next((each for each in kinds if (each.usable_mib or 0) >= max(memory_mib, 1)), None)
    fitting = (kind.usable_mib or 0) // memory_mib if kind and memory_mib else 0
    slots = fitting if 1 < fitting < _USUAL_SLOTS else _USUAL_SLOTS
    models = f"gpus: {{models: [{kind.model}]}}, " if kind and kind.pool is not None else ""
    return (
        f"would book a whole GPU, since the cluster has {CONSUMABLE_CAPACITY} off; a GPUPool with the spec "
        f"{{{models}modes: [Share], share: {{slots: {slots}}}}} would serve it. Or ask for a whole GPU, or have an "
        "administrator set the chart's roundUpShares"
    )
