"""ShareConfig: how far a share may go beyond what it booked."""

from typing import Annotated, Literal, TypeGuard, get_args

from pydantic import Field

from dra_driver.model.common.decoding import MemoryLimit, PositivePercent, Strict, decode_parameters, one_of

QosName = Literal["low", "medium", "high", "critical"]
QOS_LEVELS: tuple[QosName, ...] = get_args(QosName)
"""From the lowest to the highest."""
Qos = Annotated[QosName, one_of(QOS_LEVELS)]
DEFAULT_QOS: QosName = "medium"


class ShareLimits(Strict):
    """The most that each share may use. What it booked, if absent."""

    memory: MemoryLimit | None = Field(
        default=None, description="More than was booked only if the pool sets burst.memory."
    )
    compute: PositivePercent | None = Field(
        default=None, description="In percent. Beyond what it booked, a share gets only compute that is idle."
    )


class ShareConfig(Strict):
    """Parameters for shares. They apply beside a GpuConfig or a MigDeviceConfig."""

    api_version: Literal["gpu.dra-driver.dev/v1alpha1"]
    kind: Literal["ShareConfig"]
    qos: Qos | None = Field(None, description="Who gets idle compute first. medium if absent.")
    limits: ShareLimits = Field(default_factory=ShareLimits)


def parse_share_config(data: object) -> ShareConfig:
    """Raises InvalidError, with paths relative to `data`."""
    return decode_parameters(ShareConfig, data)


def is_share_config(data: object) -> TypeGuard[dict[str, object]]:
    return isinstance(data, dict) and data.get("kind") == ShareConfig.__name__
