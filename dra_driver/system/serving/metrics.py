"""Prometheus' text format."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.metrics_core import Metric

from dra_driver.planning.metrics.node_metrics import Point
from dra_driver.system.serving.pages import Page


class Metrics:
    def __init__(self, descriptions: Mapping[str, str], points: Callable[[], Iterable[Point]]) -> None:
        """A name that ends in _total is a counter's."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._descriptions = descriptions
        self._points = points
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterable[Metric]:
        families = {
            name: Metric(name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
            for name, text in self._descriptions.items()
        }
        for name, labels, value in self._points():
            if value is not None:
                families[name].add_sample(name, dict(labels), value)
        return families.values()

    def page(self) -> Page:
        return Page(generate_latest(self.registry), "text/plain; version=0.0.4; charset=utf-8")
