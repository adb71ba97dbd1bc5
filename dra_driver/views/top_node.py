"""`kubectl gpu top node`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from dra_driver.model.api.device import HEALTHY, DeviceStatus, Tenancy
from dra_driver.model.api.usage import AWAKE, Reading, Sum, TenantUsage, sum_known
from dra_driver.model.common.errors import printable
from dra_driver.model.common.objects import Object
from dra_driver.views import text
from dra_driver.views.bar import bar, colour_of, key_of
from dra_driver.views.fleet import FleetGpu, holder_of
from dra_driver.views.idle import Idleness
from dra_driver.views.text import Style

OVERRUN_MARK = "!"
OVERRUN_NOTE = f"{OVERRUN_MARK} A share is over its memory limit. Its pod's Events say more."

_ROW = "{:<10} {:<6} {} {:>7} {:>8} {:>7} {:>7} {:>8} {:>7}"
_HEALTH_WIDTH = 11
_NOTABLY_IDLE_SECONDS = 600
_HEADINGS = (
    f"{'':30}{' MEMORY ':-^24} {' COMPUTE ':-^24}",
    _ROW.format("GPU", "MODE", "HEALTH".ljust(_HEALTH_WIDTH), "BOOKED", "USED", "USABLE", "BOOKED", "USED", "TFLOPS"),
)
_WIDE = ("NODE", "STATUS", "GPU", "MODEL", "POOL", "MODE", "HEALTH", "TENANTS", "MEM-BOOKED", "MEM-USED", "MEM-TOTAL")
_WIDE_MORE = ("COMPUTE-BOOKED", "COMPUTE-USED", "TFLOPS", "OFFERS", "IP", "UUID", "MEM-USABLE")


class Totals(NamedTuple):
    gpus: int
    healthy: int
    memory_booked: Sum
    memory_used: Sum
    memory: Sum
    compute_booked: Sum
    """In percent of all of these GPUs."""
    compute_used: Sum
    tflops: Sum
    memory_usable: Sum

    @classmethod
    def of(cls, gpus: Sequence[FleetGpu]) -> "Totals":
        def mean(total: Sum) -> Sum:
            return total._replace(known=total.known and total.known / len(gpus))

        return cls(
            len(gpus),
            sum(gpu.status.state == HEALTHY for gpu in gpus),
            sum_known(gpu.status.booked.memory_mib for gpu in gpus),
            sum_known(gpu.usage.memory_mib for gpu in gpus),
            sum_known(gpu.status.capacity.memory_mib for gpu in gpus),
            mean(sum_known(gpu.status.booked.compute_percent for gpu in gpus)),
            mean(sum_known(gpu.usage.compute_percent for gpu in gpus)),
            sum_known(gpu.status.capacity.tflops for gpu in gpus),
            sum_known(_usable_mib(gpu.status) for gpu in gpus),
        )

    def cells(self, memory: Sum) -> tuple[str, ...]:
        """`memory` is the total, or what is usable of it."""
        sizes = map(text.memory, (self.memory_booked, self.memory_used, memory))
        return (*sizes, text.percent(self.compute_booked), text.percent(self.compute_used), text.number(self.tflops))

    def as_json(self) -> Object:
        def amounts(memory: Sum, name: str, compute: Sum) -> Object:
            partial = memory.is_partial or compute.is_partial
            return {"memoryMiB": memory.known, name: compute.known and round(compute.known, 2), "partial": partial}

        return {
            "gpus": self.gpus,
            "healthy": self.healthy,
            "capacity": amounts(self.memory, "tflops", self.tflops),
            "usableMemoryMiB": self.memory_usable.known,
            "booked": amounts(self.memory_booked, "computePercent", self.compute_booked),
            "used": amounts(self.memory_used, "computePercent", self.compute_used),
        }


def _usable_mib(gpu: DeviceStatus) -> int | None:
    """Partitions together have what the largest has."""
    if gpu.mode == "MIG" and gpu.mig_profiles:
        return max(each.memory_mib for each in gpu.mig_profiles)
    return gpu.usable_mib


def _used_as_json(reading: Reading) -> Object:
    return {"memoryMiB": reading.memory_mib, "computePercent": reading.compute_percent}


def _tenant_used_as_json(used: TenantUsage) -> Object:
    return _used_as_json(used) | {"overrunMiB": used.overrun.memory_mib if used.overrun else None}


def _tenant_as_json(tenant: Tenancy, used: TenantUsage) -> Object:
    return tenant.as_json() | {"used": _tenant_used_as_json(used)} | Idleness.of([used]).as_json()


@dataclass(frozen=True)
class TopNode:
    fleet: Sequence[FleetGpu]
    states: Mapping[str, str]
    """Of the nodes, by name."""
    namespace: str | None = None
    """Only its tenants are listed."""

    def as_json(self) -> Object:
        def of_gpu(gpu: FleetGpu) -> Object:
            tenants = [_tenant_as_json(it, gpu.usage_of(it)) for _, it in self._listed(gpu)]
            return gpu.status.as_json() | {"used": _used_as_json(gpu.usage), "tenants": tenants}

        nodes = [
            {
                "name": name,
                "status": self.states.get(name),
                "totals": Totals.of(gpus).as_json(),
                "gpus": [*map(of_gpu, gpus)],
            }
            for name, gpus in self._nodes()
        ]
        return {"nodes": nodes, "totals": Totals.of(self.fleet).as_json()}

    def wide(self) -> Iterator[str]:
        """One line for each GPU, for other programs."""

        def row(gpu: FleetGpu) -> tuple[object, ...]:
            it = gpu.status
            place = (it.node_name, self.states.get(it.node_name, text.UNKNOWN), it.name, it.model.replace(" ", "-"))
            state = (it.pool or "", it.mode, it.state, it.tenant_count)
            own = Totals.of([gpu])
            more = (",".join(it.offers), it.internal_ip or "", it.uuid, text.memory(own.memory_usable))
            return (*place, *state, *own.cells(own.memory), *more)

        totals = Totals.of(self.fleet)
        tenants = sum(gpu.status.tenant_count for gpu in self.fleet)
        counts = ("TOTAL", "", totals.gpus, "", "", "", f"{totals.healthy}/{totals.gpus}", tenants)
        last = (*counts, *totals.cells(totals.memory), "", "", "", text.memory(totals.memory_usable))
        return text.table((*_WIDE, *_WIDE_MORE), [*map(row, self.fleet), last])

    def lines(self, style: Style, *, details: bool) -> Iterator[str]:
        """Within 80 columns, unless one name is longer."""
        yield from (style(heading, "bold") for heading in _HEADINGS)
        nodes = list(self._nodes())
        for name, gpus in nodes:
            models = Counter(gpu.status.model.removeprefix("NVIDIA ") for gpu in gpus)
            about = [self.states.get(name), *(f"{count} x {model}" for model, count in models.items())]
            for line in text.wrapped(f"{name}: {', '.join(filter(None, about))}", "", "  "):
                yield style(line, "bold")
            for gpu in gpus:
                state = gpu.status.state
                health = style(printable(state).ljust(_HEALTH_WIDTH), "none" if state == HEALTHY else "red")
                own = Totals.of([gpu])
                cells = list(own.cells(own.memory_usable))
                cells[1] += OVERRUN_MARK if gpu.usage.overruns else ""
                yield _ROW.format(f"  {printable(gpu.status.name)}", printable(gpu.status.mode), health, *cells)
                if details:
                    yield from self._details(gpu, style)
            if len(nodes) > 1 and len(gpus) > 1:
                yield _total_row("  all", Totals.of(gpus))
        totals = Totals.of(self.fleet)
        yield style(_total_row("TOTAL", totals), "bold")
        if any(cell.endswith("+") for cell in totals.cells(totals.memory_usable)):
            yield style(text.PARTIAL, "dim")
        if any(gpu.usage.overruns for gpu in self.fleet):
            yield style(OVERRUN_NOTE, "red")
        yield from Idleness.of(each for gpu in self.fleet for each in gpu.usage.tenants.values()).notes()

    def _nodes(self) -> Iterator[tuple[str, list[FleetGpu]]]:
        return ((name, list(gpus)) for name, gpus in groupby(self.fleet, lambda gpu: gpu.status.node_name))

    def _listed(self, gpu: FleetGpu) -> list[tuple[int, Tenancy]]:
        return [(number, it) for number, it in enumerate(gpu.status.tenants) if self.namespace in (None, it.namespace)]

    def _details(self, gpu: FleetGpu, style: Style) -> Iterator[str]:
        yield "    " + bar(gpu.status, text.WIDTH - 5, style)
        for line in text.wrapped(gpu.status.message or "", "    "):
            yield style(line, "red")
        for number, tenant in self._listed(gpu):
            kind = " ".join(filter(None, (tenant.profile, "MPS" * (tenant.strategy == "MPS"))))
            used = gpu.usage_of(tenant)
            note = f"{kind} {_idle_note(used)}".strip() if tenant.prepared else "not yet prepared"
            name = printable(f"{tenant.namespace}/{holder_of(tenant)}")
            memory = text.memory(used.memory_mib) + (OVERRUN_MARK if used.overrun else "")
            compute = f"{text.percent(tenant.compute_percent):>7} {text.percent(used.compute_percent):>8}"
            figures = f"{text.memory(tenant.memory_mib):>7} {memory:>8} {'':7} {compute}"
            key = f"    {style(key_of(number), colour_of(number))} "
            both = f"{name} {printable(note)}".rstrip()
            if len(both) <= 23:
                yield f"{key}{both:<23} {figures}"
            else:
                yield key + name
                yield f"      {printable(note):<23} {figures}"


def _idle_note(used: TenantUsage) -> str:
    if used.suspension and used.suspension.state != AWAKE:
        return used.suspension.state
    seconds = used.idle_seconds or 0
    return f"idle {text.duration(seconds)}" if seconds >= _NOTABLY_IDLE_SECONDS else ""


def _total_row(name: str, totals: Totals) -> str:
    health = f"{totals.healthy}/{totals.gpus}".ljust(_HEALTH_WIDTH)
    return _ROW.format(name, "", health, *totals.cells(totals.memory_usable))
