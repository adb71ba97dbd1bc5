import pytest

from tests.support.chart_controller import Release
from tests.support.cluster import Sandbox


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A control plane with no node that could run the chart's pods."""
    with Sandbox(tmp_path_factory.mktemp("cluster"), []) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def release(cluster, tmp_path_factory):
    return Release(cluster, tmp_path_factory.mktemp("controllers") / "log")
