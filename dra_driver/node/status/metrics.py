"""The plugin's metrics. Those of kubelet's calls have the names, labels and buckets of NVIDIA's driver."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from prometheus_client import Counter, Gauge, Histogram

from dra_driver.kube.api import Api
from dra_driver.kube.authorizer import DelegatingAuthorizer
from dra_driver.model.api.usage import REPORT_BYTES, STATE_PATH, USAGE_PATH
from dra_driver.model.common.errors import DriverError
from dra_driver.node.config.settings import Settings
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.node.status.collector import StatusCollector
from dra_driver.node.status.state_page import state_page
from dra_driver.planning.metrics.node_metrics import NODE_METRICS, Point, node_points
from dra_driver.system.serving.metrics import Metrics
from dra_driver.system.serving.pages import Page, PageMaker, Pages, QueriedPage, host_and_port

_OPERATIONS = ("prepare", "unprepare")
_BUCKETS = [0.05 * 2**step for step in range(9)]
_NVIDIA = "nvidia_dra"
_MOST_REPORT_BYTES = 1 << 18


class NodeMetrics:
    def __init__(self, settings: Settings, api: Api, collector: StatusCollector, mode: PluginMode) -> None:
        self._settings = settings
        self._clock = api.clock
        self._collector = collector
        self._mode = mode
        metrics = Metrics(NODE_METRICS, self._points)
        pages: dict[str, PageMaker] = {
            settings.metrics_path: metrics.page,
            USAGE_PATH: QueriedPage(self._usage),
            STATE_PATH: partial(state_page, settings),
        }
        self.pages = Pages(settings.metrics_address, pages, authorize=DelegatingAuthorizer(api).refusal)
        labels = ("driver", "operation")
        registry = metrics.registry
        self._done = Counter("requests", "Claims that were prepared or unprepared.", labels, _NVIDIA, registry=registry)
        self._busy = Gauge("requests_inflight", "Claims that are being worked on.", labels, _NVIDIA, registry=registry)
        self._seconds = Histogram(
            "request_duration_seconds", "How long each took.", labels, _NVIDIA, registry=registry, buckets=_BUCKETS
        )
        self._errors = {}
        for verb in _OPERATIONS:
            for metric in (self._done, self._busy, self._seconds):
                metric.labels(settings.driver, verb)
            text = f"Claims that failed to {verb}."
            errors = Counter(f"node_{verb}_errors", text, ("driver", "error_type"), _NVIDIA, registry=registry)
            self._errors[verb] = errors.labels(settings.driver, f"{verb}_devices")

    @property
    def usage_address(self) -> str | None:
        """Where the controller can reach it. None if it listens only on another address than the pod's."""
        pod_ip = self._settings.pod_ip
        port = self.pages.port
        if port and self._settings.metrics_address and self._settings.metrics_address[0] in (pod_ip, "0.0.0.0", "::"):
            return host_and_port(pod_ip, port)
        return None

    @contextmanager
    def counting(self, verb: str) -> Iterator[None]:
        """As in NVIDIA's driver, only a call that succeeds is timed."""
        labels = (self._settings.driver, verb)
        began = self._clock.monotonic()
        with self._busy.labels(*labels).track_inprogress(), self._errors[verb].count_exceptions():
            yield
        self._done.labels(*labels).inc()
        self._seconds.labels(*labels).observe(self._clock.monotonic() - began)

    def _points(self) -> Iterator[Point]:
        node = self._settings.node
        status = self._collector.latest
        stands_by = isinstance(self._mode.current, Standby) and not self._mode.is_retired
        yield "gpu_dra_standing_by", {"node": node}, int(stands_by)
        yield from node_points(node, self._settings.driver, status.gpus, status.costs)

    def _usage(self, query: Mapping[str, str]) -> Page:
        usage = self._collector.latest.usage
        billing = self._collector.billing
        numbers = {name: int(value) for name, value in query.items() if re.fullmatch("[0-9]{1,16}", value)}
        most_bytes = min(numbers.pop(REPORT_BYTES, 0), _MOST_REPORT_BYTES)
        with suppress(DriverError):  # the controller then shows a gap
            reports = tuple(billing.reports_after(numbers, most_bytes)) if numbers else ()
            usage = usage.model_copy(update={"reports": reports, "is_billing": billing.is_billing})
        return Page(usage.model_dump_json(by_alias=True, exclude_defaults=True).encode(), "application/json")
