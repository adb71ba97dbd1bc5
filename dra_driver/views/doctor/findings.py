"""What `doctor` goes by, and what it says."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.scheduling.taints import TaintRule
from dra_driver.views import text
from dra_driver.views.autoscaling import Autoscalers
from dra_driver.views.text import Style

Level = Literal["ok", "warn", "fail"]

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@dataclass(frozen=True)
class Finding:
    level: Level
    topic: str
    message: str
    remedy: str = ""
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Facts:
    """None stands for what could not be read."""

    version: str
    gates: Set[str] | None
    devices: Sequence[DeviceStatus] | None
    nodes: Sequence[Object] = ()
    classes: Set[str] | None = None
    pools: Sequence[Object] = ()
    plugin_pods: Sequence[Object] | None = None
    serving: Set[str] | None = None
    """The nodes that have slices under the driver's name."""
    standbys: Sequence[Object] = ()
    """Events."""
    answering: Set[str] | None = None
    """The GPUs whose usage is known, by UUID."""
    why_no_usage: str = ""
    autoscalers: Autoscalers = field(default_factory=Autoscalers)
    waiting_pods: Sequence[Object] = ()
    kueue: Object | None = None
    """Its settings. None without Kueue, and empty if they cannot be read."""
    dcgm_nodes: Set[str] = frozenset()
    driver: str = DEFAULT_DRIVER
    gpu_classes: Set[str] = frozenset()
    extended_class: Object | None = None
    """The one that stands for nvidia.com/gpu."""
    min_compatibility: Version | None = None
    requests: Sequence[DeviceRequest] = ()
    quotas: Sequence[Object] = ()
    serves_rules: bool = False
    """Whether the API server has the kind DeviceTaintRule."""
    rules: Sequence[TaintRule] | None = ()
    tainted_slices: Sequence[ResourceSlice] = ()
    """With the taints of `rules`. Some may be another driver's."""


def with_remedy(level: Level, topic: str, reason: str) -> Finding:
    """`reason` has its remedy after a semicolon."""
    cause, _, remedy = reason.partition("; ")
    return Finding(level, topic, cause, remedy[:1].upper() + remedy[1:] or "Read the plugin's log.")


def lines(findings: Sequence[Finding], style: Style, *, wide: bool) -> Iterator[str]:
    for each in findings:
        where = f" ({text.some(each.nodes, len(each.nodes) if wide else 4)})" if each.nodes else ""
        first, *rest = text.wrapped(f"{each.message}{where}", f"{'':5} {each.topic:<12}")
        yield style(each.level.ljust(5), _COLOURS[each.level]) + first[5:]
        yield from rest
        yield from text.wrapped(each.remedy, f"{'':18}-> ")
