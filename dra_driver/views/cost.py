"""`cost`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from dra_driver.model.pricing import Price
from dra_driver.model.usage import Sum, sum_known
from dra_driver.planning.cost import Charge, charge_for, unused
from dra_driver.views import text
from dra_driver.views.fleet import FleetGpu, Object, tenancies
from dra_driver.views.workloads import GpuPod, Hold, Owner

_HEADERS = ("NAMESPACE", "WORKLOAD", "COST/H", "IDLE/H", "SAVED/H")
_WIDE = ("WHOLE-GPUS/H", "MEMORY", "COMPUTE", "IDLE-MEMORY", "IDLE-COMPUTE", "QOS", "POOLS")


class _Item(NamedTuple):
    owner: Owner
    hold: Hold
    charge: Charge
    part: float
    """Pods that have one claim pay equal parts."""
    whole_gpu: float
    """What it would pay with no sharing. A claim's tenancies of one GPU would need only that one."""


def _figures(items: Sequence[_Item]) -> dict[str, Sum]:
    def total(amounts: Iterator[tuple[float | None, float]]) -> Sum:
        return sum_known(None if amount is None else amount * part for amount, part in amounts)

    held = [(it.hold.tenant, it.hold.gpu.usage_of(it.hold.tenant), it.part) for it in items]
    idle = [(it.charge.idle_memory, it.part) for it in items]
    idle += [(it.charge.idle_compute, it.part) for it in items if it.hold.tenant.compute_percent]
    return {
        "dollarsPerHour": total((it.charge.rate, it.part) for it in items),
        "idleDollarsPerHour": total(iter(idle)),
        "savedDollarsPerHour": total((it.whole_gpu - it.charge.rate, it.part) for it in items),
        "wholeGPUDollarsPerHour": total((it.whole_gpu, it.part) for it in items),
        "memoryMiB": total((tenant.memory_mib, part) for tenant, _, part in held),
        "computePercent": total((tenant.compute_percent, part) for tenant, _, part in held),
        "idleMemoryMiB": total((unused(it.memory_mib, used.memory_mib), part) for it, used, part in held),
        "idleComputePercent": total(
            (unused(it.compute_percent, used.compute_percent), part) for it, used, part in held
        ),
    }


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
        users, items, seen = defaultdict(list), [], set()
        for pod in pods:
            for gpu, tenant in pod.holds:
                users[gpu.status.uuid, tenant.key].append(pod.owner)
        for gpu, tenant in tenancies(fleet):
            if namespace not in (None, tenant.namespace):
                continue
            charge = charge_for(gpu.status, tenant, pricing.get(gpu.status.pool or ""), gpu.usage_of(tenant))
            whole = 0 if (gpu.status.uuid, tenant.claim_uid) in seen else charge.whole_gpu
            seen.add((gpu.status.uuid, tenant.claim_uid))
            owners = users[gpu.status.uuid, tenant.key]
            if not (owners or only_pods):
                owners = [Owner(tenant.namespace, "ResourceClaim", tenant.claim)]
            sharers = max(len(owners), len(tenant.pods)) if only_pods else len(owners)
            items += [_Item(owner, Hold(gpu, tenant), charge, 1 / sharers, whole) for owner in owners]
        return cls(sorted(items, key=lambda item: item.owner))

    def _namespaces(self) -> Iterator[tuple[str, list[_Item], list[tuple[Owner, list[_Item]]]]]:
        for namespace, group in groupby(self.items, lambda item: item.owner.namespace):
            items = list(group)
            yield namespace, items, [(owner, list(own)) for owner, own in groupby(items, lambda item: item.owner)]

    def unpriced_models(self) -> list[str]:
        return sorted({it.hold.gpu.status.model for it in self.items if it.hold.gpu.status.capacity.tflops is None})

    def as_json(self) -> Object:
        def amounts(items: Sequence[_Item]) -> Object:
            figures = _figures(items)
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
        def row(namespace: str, workload: object, items: Sequence[_Item]) -> list[object]:
            formats = (*[text.dollars] * 4, text.memory, text.percent, text.memory, text.percent)
            cells = [form(amount) for form, amount in zip(formats, _figures(items).values(), strict=True)]
            levels, pools = {it.hold.tenant.qos for it in items}, {it.hold.gpu.status.pool or "-" for it in items}
            whole = [namespace, workload, *cells, ",".join(sorted(levels)), ",".join(sorted(pools))]
            return whole if wide else whole[: len(_HEADERS)]

        rows, namespaces = [], list(self._namespaces())
        for namespace, items, workloads in namespaces:
            rows += [row(namespace, owner, own) for owner, own in workloads]
            if len(namespaces) > 1:
                rows.append(row(namespace, "all", items))
        rows.append(row("TOTAL", "", self.items))
        yield from text.table((*_HEADERS, *(_WIDE if wide else ())), rows)
        if any(each.is_partial for each in _figures(self.items).values()):
            yield text.PARTIAL
        if models := self.unpriced_models():
            yield from text.wrapped(f"Only memory is priced on {text.some(models)}: set tflops in a GPUPool.")
