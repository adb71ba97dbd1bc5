"""What `doctor` reads, and what it says."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Literal

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.api.usage import Usage
from dra_driver.model.common.errors import some
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import TaintRule, with_taints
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
class ClusterState:
    """None stands for what could not be read."""

    version: str
    gates: Set[str] | None
    devices: Sequence[DeviceStatus] | None
    snapshot: Snapshot
    """Without pods and rules, and with slices only if there is a rule. Some of those may be another driver's."""
    knows_classes: bool = True
    pools: Sequence[Object] = ()
    plugin_pods: Sequence[Object] | None = None
    serving: Set[str] | None = None
    """The nodes that have slices under the driver's name."""
    standbys: Sequence[Object] = ()
    """Events."""
    usage: Usage | None = None
    why_no_usage: str = ""
    autoscalers: Autoscalers = field(default_factory=Autoscalers)
    waiting_pods: Sequence[Pod] = ()
    kueue: Object | None = None
    """Its settings. None without Kueue, and empty if they cannot be read."""
    dcgm_nodes: Set[str] = frozenset()
    min_compatibility: Version | None = None
    quotas: Sequence[Object] = ()
    serves_rules: bool = False
    """Whether the API server has the kind DeviceTaintRule."""
    rules: Sequence[TaintRule] | None = ()
    limit_ranges: Sequence[Object] = ()
    settings: TranslationSettings = field(default_factory=TranslationSettings)
    now: datetime | None = None
    """By the API server's clock."""
    why_webhook_fails: str | None = None
    """Empty if it answers. None if there is none, or it could not be tried."""
    why_webhook_untried: str = ""

    @property
    def driver(self) -> str:
        return self.snapshot.driver

    @cached_property
    def tainted_slices(self) -> list[ResourceSlice]:
        return with_taints(self.snapshot.slices, self.rules or ())

    @property
    def own_slices(self) -> list[ResourceSlice]:
        return [each for each in self.tainted_slices if each.driver == self.driver]

    @property
    def gpu_nodes(self) -> set[str]:
        return {gpu.node_name for gpu in self.devices or ()}


def with_remedy(level: Level, topic: str, reason: str) -> Finding:
    """`reason` has its remedy after a semicolon."""
    cause, _, remedy = reason.partition("; ")
    return Finding(level, topic, cause, text.capitalised(remedy) or "Read the plugin's log.")


def lines(findings: Sequence[Finding], style: Style, *, wide: bool) -> Iterator[str]:
    for each in findings:
        where = f" ({some(each.nodes, len(each.nodes) if wide else 4)})" if each.nodes else ""
        first, *rest = text.wrapped(f"{each.message}{where}", f"{'':5} {each.topic:<12}")
        yield style(each.level.ljust(5), _COLOURS[each.level]) + first[5:]
        yield from rest
        yield from text.wrapped(each.remedy, f"{'':18}-> ")
