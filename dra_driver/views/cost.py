"""`kubectl gpu cost`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from dra_driver.model.api.pricing import Price, price_for
from dra_driver.model.api.usage import Sum, sum_known
from dra_driver.model.common.errors import some
from dra_driver.model.common.objects import Object
from dra_driver.planning.metrics.cost import Charge, Saving, charge_for, savings_on
from dra_driver.views import text
from dra_driver.views.fleet import FleetGpu
from dra_driver.views.workloads import GpuPod, GpuTenant, Owner


class _Item(NamedTuple):
    owner: Owner
    hold: GpuTenant
    charge: Charge
    saving: Saving
    part: float
    """Pods that have one claim pay equal parts."""
    has_rates: bool


class _Figure(NamedTuple):
    key: str
    header: str
    spell: Callable[[Sum], str]
    of: Callable[[_Item], float | None]


_GPUS = (
    _Figure("gpuHoursPerHour", "GPU-HOURS/H", text.gpus, lambda it: it.charge.gpus),
    _Figure("idleGPUHoursPerHour", "IDLE", text.gpus, lambda it: it.charge.idle_gpus),
    _Figure("savedGPUHoursPerHour", "SAVED", text.gpus, lambda it: it.saving.gpus),
)
_DOLLARS = (
    _Figure("dollarsPerHour", "COST/H", text.dollars, lambda it: it.charge.dollars),
    _Figure("idleDollarsPerHour", "IDLE/H", text.dollars, lambda it: it.charge.idle_dollars),
    _Figure("savedDollarsPerHour", "SAVED/H", text.dollars, lambda it: it.saving.dollars),
)
_WHOLE = _Figure("wholeGPUDollarsPerHour", "WHOLE-GPUS/H", text.dollars, lambda it: it.saving.whole_gpu_dollars)
_AMOUNTS = (
    _Figure("memoryMiB", "MEMORY", text.memory, lambda it: it.hold.tenant.memory_mib),
    _Figure("computePercent", "COMPUTE", text.percent, lambda it: it.hold.tenant.compute_percent),
    _Figure("idleMemoryMiB", "IDLE-MEMORY", text.memory, lambda it: it.charge.idle_memory_mib),
    _Figure("idleComputePercent", "IDLE-COMPUTE", text.percent, lambda it: it.charge.idle_compute_percent),
)


def _total(figure: _Figure, items: Sequence[_Item]) -> Sum:
    amounts = ((figure.of(item), item.part) for item in items)
    return sum_known(amount and amount * part for amount, part in amounts)


@dataclass(frozen=True)
class Bill:
    items: Sequence[_Item]

    @classmethod
    def of(
        cls,
        fleet: Sequence[FleetGpu],
        pods: Sequence[GpuPod],
        pricing: Mapping[str, Sequence[Price] | None],
        namespace: str | None,
        *,
        only_pods: bool,
    ) -> "Bill":
        """Unless `only_pods`, a claim that no pod has is listed by itself. `pricing` is by pool."""
        users = defaultdict(list)
        items = []
        for pod in pods:
            for gpu, tenant in pod.holds:
                users[gpu.status.uuid, tenant.key].append(pod.owner)
        for gpu in fleet:
            tenants = [each for each in gpu.status.tenants if namespace in (None, each.namespace)]
            prices = pricing.get(gpu.status.pool or "")
            savings = savings_on(gpu.status, prices) if tenants else {}
            for tenant in tenants:
                charge = charge_for(gpu.status, tenant, prices, gpu.usage_of(tenant))
                has_rates = any(rate is not None for _, rate in price_for(prices, tenant.qos).requests)
                owners = users[gpu.status.uuid, tenant.key]
                if not (owners or only_pods):
                    owners = [Owner(tenant.namespace, "ResourceClaim", tenant.claim)]
                sharers = max(len(owners), len(tenant.pods)) if only_pods else len(owners)
                hold = GpuTenant(gpu, tenant)
                items += [_Item(owner, hold, charge, savings[tenant.key], 1 / sharers, has_rates) for owner in owners]
        return cls(sorted(items, key=lambda item: item.owner))

    def _namespaces(self) -> Iterator[tuple[str, list[_Item], list[tuple[Owner, list[_Item]]]]]:
        for namespace, group in groupby(self.items, lambda item: item.owner.namespace):
            items = list(group)
            yield namespace, items, [(owner, list(own)) for owner, own in groupby(items, lambda item: item.owner)]

    def unpriced_models(self) -> list[str]:
        """Those with a rate for an amount that is unknown."""
        return sorted({it.hold.gpu.status.model for it in self.items if it.has_rates and it.charge.dollars is None})

    def as_json(self) -> Object:
        def amounts(items: Sequence[_Item]) -> Object:
            figures = {each.key: _total(each, items) for each in (*_GPUS, *_DOLLARS, _WHOLE, *_AMOUNTS)}
            known: Object = {name: each.known and round(each.known, 6) for name, each in figures.items()}
            return known | {"partial": any(each.is_partial for each in figures.values())}

        namespaces = [
            {
                "name": namespace,
                **amounts(items),
                "workloads": [{"kind": owner.kind, "name": owner.name, **amounts(own)} for owner, own in workloads],
            }
            for namespace, items, workloads in self._namespaces()
        ]
        return {"namespaces": namespaces, "totals": amounts(self.items), "unpricedModels": self.unpriced_models()}

    def lines(self, *, wide: bool) -> Iterator[str]:
        has_dollars = any(it.charge.dollars is not None for it in self.items)
        figures = [*_GPUS, *_DOLLARS * has_dollars, *[_WHOLE] * (wide and has_dollars), *_AMOUNTS * wide]

        def row(namespace: str, workload: object, items: Sequence[_Item]) -> list[object]:
            cells = [each.spell(_total(each, items)) for each in figures]
            levels = {it.hold.tenant.qos for it in items}
            pools = {it.hold.gpu.status.pool or "-" for it in items}
            return [namespace, workload, *cells, *[",".join(sorted(levels)), ",".join(sorted(pools))] * wide]

        rows = []
        namespaces = list(self._namespaces())
        for namespace, items, workloads in namespaces:
            rows += [row(namespace, owner, own) for owner, own in workloads]
            if len(namespaces) > 1:
                rows.append(row(namespace, "all", items))
        rows.append(row("TOTAL", "", self.items))
        yield from text.table(["NAMESPACE", "WORKLOAD", *(it.header for it in figures), *["QOS", "POOLS"] * wide], rows)
        if any(_total(each, self.items).is_partial for each in figures):
            yield text.PARTIAL
        if models := self.unpriced_models():
            yield from text.wrapped(
                f"No price for {some(models)}: a rate is for TFLOPS or memory that is unknown. "
                "Set the GPUPool's tflops, or remove that rate."
            )
