"""What GPU Performance Monitoring must say for a partition to be idle. The simulator has no media engines."""

import pynvml
import pytest

from dra_driver.gpu.nvml.activity import _was_idle

GRAPHICS, DECODER = pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, pynvml.NVML_GPM_METRIC_NVDEC_1_UTIL


@pytest.mark.parametrize(
    ("known", "is_idle"),
    [({GRAPHICS: 0, DECODER: 0}, True), ({GRAPHICS: 0.01}, False), ({GRAPHICS: 0, DECODER: 3}, False), ({}, False)],
)
def test_every_engine_that_it_has_must_have_rested(monkeypatch, known, is_idle):
    def answer(asked):
        for metric in asked.metrics[: asked.numMetrics]:
            metric.nvmlReturn = pynvml.NVML_SUCCESS if metric.metricId in known else pynvml.NVML_ERROR_NOT_SUPPORTED
            metric.value = known.get(metric.metricId, 0)

    monkeypatch.setattr(pynvml, "nvmlGpmMetricsGet", answer)
    assert _was_idle(None, None) == is_idle
