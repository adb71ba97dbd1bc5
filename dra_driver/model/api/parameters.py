"""Claim parameters: NVIDIA's kinds, old and new, decoded into one `Parameters` value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictBool, model_validator

from dra_driver.model.api.share_config import ShareConfig
from dra_driver.model.common.decoding import MemoryLimit, Percent, Strict, decode, decode_parameters, field_path, one_of
from dra_driver.model.common.errors import InvalidError, Problem, quote, refuse, suggest
from dra_driver.model.hardware.gpu import TimeSlice

DeviceType = Literal["gpu", "mig"]

NO_VFIO = "VFIO passthrough is not supported by this driver; claim a GPU from class gpu.nvidia.com for a container"
LIMITS_FIELD = "mpsConfig.defaultPerDevicePinnedMemoryLimit"


Interval = Annotated[Literal["Default", "Short", "Medium", "Long"], one_of(length.label for length in TimeSlice)]
Strategy = Annotated[Literal["TimeSlicing", "MPS"], one_of(["TimeSlicing", "MPS"])]


class TimeSlicingConfig(Strict):
    """How long each process holds the GPU before the next has its turn."""

    interval: Interval | None = Field(None, description="The length of a time slice. Default if absent.")
    time_slice: Interval | None = Field(None, description="The older name of interval.")

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if self.interval and self.time_slice and self.interval != self.time_slice:
            raise ValueError(f"interval is {self.interval} but timeSlice is {self.time_slice}; keep only interval")
        return self


class MpsConfig(Strict):
    """Settings of the claim's MPS daemon. Each limit applies to every client process separately."""

    default_active_thread_percentage: Percent | None = Field(
        None, description="The part of the GPU's threads that a client may use. 0 sets no limit."
    )
    default_pinned_device_memory_limit: MemoryLimit | None = Field(
        None, description="The device memory that a client may use on each device."
    )
    default_per_device_pinned_memory_limit: dict[str, MemoryLimit] = Field(
        default_factory=dict, description="Limits by UUID, or by position among the devices sorted by UUID."
    )
    multi_user: StrictBool = Field(False, description="Let clients with different user IDs run at the same time.")


class MigDeviceSharing(Strict):
    """How the processes that use one claim share its MIG partitions."""

    refused_fields: ClassVar[Mapping[str, str]] = {
        "timeSlicingConfig": "a MIG partition has no time slice of its own to set; remove this field"
    }

    strategy: Strategy = "TimeSlicing"
    mps_config: MpsConfig | None = None

    @model_validator(mode="after")
    def _mps_config_needs_mps(self) -> Self:
        if self.mps_config and self.strategy != "MPS":
            raise ValueError("mpsConfig is set but the strategy is TimeSlicing; set strategy: MPS or remove mpsConfig")
        return self


class GpuSharing(MigDeviceSharing):
    """How the processes that use one claim share its GPUs."""

    refused_fields: ClassVar[Mapping[str, str]] = {}

    time_slicing_config: TimeSlicingConfig | None = None

    @model_validator(mode="after")
    def _time_slicing_config_needs_time_slicing(self) -> Self:
        if self.time_slicing_config and self.strategy == "MPS":
            raise ValueError("timeSlicingConfig is set but the strategy is MPS; remove one of them")
        return self


class _Config(Strict):
    api_version: Literal["resource.nvidia.com/v1beta1", "gpu.nvidia.com/v1alpha1"]


class GpuConfig(_Config):
    """Parameters for whole GPUs."""

    kind: Literal["GpuConfig"]
    sharing: GpuSharing | None = None


class MigDeviceConfig(_Config):
    """Parameters for MIG partitions."""

    kind: Literal["MigDeviceConfig"]
    sharing: MigDeviceSharing | None = None


class _OldSpec(Strict):
    refused_fields: ClassVar[Mapping[str, str]] = {
        "count": "parameters cannot choose devices; remove it and set exactly.count on the claim's request",
        "selector": "parameters cannot choose devices; remove it and give the claim's request a CEL selector, "
        "such as device.attributes['gpu.nvidia.com'].productName == 'NVIDIA L4'",
        "profile": "parameters cannot choose devices; remove it and give the claim's request a CEL selector, "
        "such as device.attributes['gpu.nvidia.com'].profile == '1g.10gb'",
        "gpuClaimName": "parameters cannot choose devices; remove it, request the partitions in one claim and add "
        "the constraint matchAttribute: gpu.nvidia.com/parentUUID",
    }


class GpuClaimParametersSpec(_OldSpec):
    sharing: GpuSharing | None = None


class MigDeviceClaimParametersSpec(_OldSpec):
    sharing: MigDeviceSharing | None = None


class _OldParameters(Strict):
    api_version: Literal["gpu.resource.nvidia.com/v1alpha1"]
    metadata: dict[str, Any] | None = Field(None, description="Accepted and unused, so that old objects can be pasted.")


class GpuClaimParameters(_OldParameters):
    """The older form of GpuConfig."""

    kind: Literal["GpuClaimParameters"]
    spec: GpuClaimParametersSpec | None = None


class MigDeviceClaimParameters(_OldParameters):
    """The older form of MigDeviceConfig."""

    kind: Literal["MigDeviceClaimParameters"]
    spec: MigDeviceClaimParametersSpec | None = None


_Kind = GpuConfig | MigDeviceConfig | GpuClaimParameters | MigDeviceClaimParameters
KINDS: Mapping[str, type[_Kind]] = {
    kind.__name__: kind for kind in (GpuConfig, MigDeviceConfig, GpuClaimParameters, MigDeviceClaimParameters)
}
ALL_KINDS: Mapping[str, type[Strict]] = {**KINDS, ShareConfig.__name__: ShareConfig}


@dataclass(frozen=True)
class Parameters:
    """What one config asks for. With neither field set, prepare changes nothing on the GPU."""

    time_slice: TimeSlice | None = None
    mps: MpsConfig | None = None
    sharing_path: str = "sharing"


def kind_of(data: object) -> str:
    """Raises InvalidError unless `data` is of one of KINDS."""
    if not isinstance(data, dict):
        refuse("", f"must be a mapping with apiVersion and kind, not {quote(data)}", malformed=True)
    kind = data.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        message = NO_VFIO if kind == "VfioDeviceConfig" else f"unknown kind {quote(kind)}; {suggest(kind, ALL_KINDS)}"
        refuse("kind", message, malformed=True)
    return kind


def device_type_for(kind: str) -> DeviceType:
    return "gpu" if KINDS[kind] in (GpuConfig, GpuClaimParameters) else "mig"


def parse_parameters(data: object) -> Parameters:
    """Raises InvalidError, with paths relative to `data`."""
    config: _Kind = decode_parameters(KINDS[kind_of(data)], data)
    if isinstance(config, GpuConfig | MigDeviceConfig):
        sharing = config.sharing
        path = "sharing"
    else:
        sharing = config.spec.sharing if config.spec else None
        path = "spec.sharing"
    if sharing and sharing.strategy == "MPS":
        return Parameters(mps=sharing.mps_config or decode(MpsConfig, {}), sharing_path=path)
    if isinstance(sharing, GpuSharing):
        settings = sharing.time_slicing_config
        label = (settings.interval or settings.time_slice) if settings else None
        return Parameters(time_slice=TimeSlice[(label or "Default").upper()], sharing_path=path)
    return Parameters(sharing_path=path)


def position_in(key: str) -> int | None:
    """The position that a key of defaultPerDevicePinnedMemoryLimit names, unless it is a UUID."""
    return int(key) if re.fullmatch(r"[+-]?[0-9]{1,9}", key) else None


def limit_path(key: str) -> str:
    return field_path([*LIMITS_FIELD.split("."), key])


def memory_limits(config: MpsConfig, uuids: Sequence[str]) -> dict[str, int]:
    """MiB by device, for those that have a limit. Raises InvalidError, with paths relative to `sharing`."""
    devices = sorted(uuids)
    default = config.default_pinned_device_memory_limit
    named: dict[str, int] = {}
    problems = []
    for key, limit in config.default_per_device_pinned_memory_limit.items():
        position = position_in(key)
        device = devices[position] if position is not None and 0 <= position < len(devices) else key
        if device not in devices:
            choices = ", ".join(f"{number} or {uuid}" for number, uuid in enumerate(devices))
            problems.append(Problem(limit_path(key), f"invalid device: it is not one of this config's; use {choices}"))
        elif named.setdefault(device, limit) != limit:
            problems.append(Problem(limit_path(key), f"{device} is given two different limits; keep one"))
    if problems:
        raise InvalidError(problems)
    return (dict.fromkeys(devices, default) if default else {}) | named
