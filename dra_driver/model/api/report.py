"""What a node says about the pools that select its GPUs. It stands in an annotation of the node's first slice."""

from pydantic import Field

from dra_driver.model.common.decoding import Lenient
from dra_driver.model.common.names import API_GROUP

REPORT_ANNOTATION = f"{API_GROUP}/pools"


class GpuReport(Lenient):
    pools: tuple[str, ...]
    """All that select it. The first governs."""
    limitations: tuple[str, ...] = ()
    waits: bool = False
    """It still has its earlier terms."""


class NodeReport(Lenient):
    generations: dict[str, int] = Field(default_factory=dict)
    """Of the pools, as the node has seen them."""
    gpus: dict[str, GpuReport] = Field(default_factory=dict)
