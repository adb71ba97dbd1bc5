"""WorkloadProfile: what a kind of pod needs of GPUs, under a name. The fields are those of TensorFusion's."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, ValidationInfo, field_validator, model_validator

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import MOST_GPUS, Amount, Model, Range
from dra_driver.model.api.rightsizing import AutoSetLimits, AutoSetRequests, Period, Recipe
from dra_driver.model.api.share_config import Qos
from dra_driver.model.common.decoding import UNQUOTED, Lenient, Strict, decode, one_of
from dra_driver.model.common.errors import errors_under, quote
from dra_driver.model.common.names import API_VERSION

AMOUNTS = ("vram", "tflops", "compute")


class ProfileAmounts(Strict):
    """Of each GPU."""

    vram: Annotated[Amount, BeforeValidator(parse.memory)] | None = None
    tflops: Annotated[Amount, BeforeValidator(parse.tflops)] | None = None
    compute: Annotated[Amount, BeforeValidator(parse.percent)] | None = None

    @model_validator(mode="after")
    def _one_measure_of_compute(self) -> Self:
        if self.tflops and self.compute:
            raise ValueError("tflops and compute say the same thing; keep one")
        return self


class ProfileResources(Strict):
    requests: ProfileAmounts = Field(default_factory=ProfileAmounts)
    limits: ProfileAmounts = Field(default_factory=ProfileAmounts)

    @property
    def memory(self) -> Range | None:
        return Range.of(self.requests.vram, self.limits.vram)

    @property
    def compute(self) -> Range | None:
        return Range.of(self.requests.tflops or self.requests.compute, self.limits.tflops or self.limits.compute)

    def ranges(self) -> dict[str, Range]:
        """Of the amounts that it has."""
        found = {name: Range.of(getattr(self.requests, name), getattr(self.limits, name)) for name in AMOUNTS}
        return {name: each for name, each in found.items() if each}

    @model_validator(mode="after")
    def _limits_cover_requests(self) -> Self:
        _ = self.memory, self.compute
        return self


class ProfileBounds(Strict):
    min: ProfileAmounts = Field(default_factory=ProfileAmounts)
    max: ProfileAmounts = Field(default_factory=ProfileAmounts)
    """The profile's own limits, if absent."""


class CronScalingRule(Strict):
    """Holds from each time of `start` until the next of `end`. Planning judges those and the zone."""

    enable: StrictBool = True
    name: Annotated[str, Field(max_length=63)] = ""
    start: Annotated[str, Field(max_length=256)]
    end: Annotated[str, Field(max_length=256)]
    time_zone: Annotated[str, Field(max_length=64)] = "UTC"
    desired_resources: ProfileResources


class AutoScalingConfig(Strict):
    auto_set_requests: AutoSetRequests = Field(default_factory=AutoSetRequests)
    auto_set_limits: AutoSetLimits = Field(default_factory=AutoSetLimits)
    bounds: ProfileBounds = Field(default_factory=ProfileBounds)
    min_history: Period = Recipe.least_history
    cron_scaling_rules: tuple[CronScalingRule, ...] = Field(default=(), max_length=16)

    def check(self, resources: ProfileResources) -> None:
        """Raises ValueError."""
        switches = (self.auto_set_requests, self.auto_set_limits)
        ranges = resources.ranges()
        for switch in (each for each in switches if each.enable):
            if not any(map(switch.sets, ranges)):
                raise ValueError("resources has no amount that it could set; write those that pods start with")
            if switch.evaluation_period < self.min_history:
                raise ValueError("an evaluationPeriod is shorter than minHistory, so no advice would ever be given")
        for name in AMOUNTS:
            least = getattr(self.bounds.min, name)
            most = getattr(self.bounds.max, name)
            if name not in ranges and (least or most):
                raise ValueError(f"bounds has {name}, and resources has not; use the same measure in both")
            if name not in ranges or not any(each.sets(name) for each in switches):
                continue
            written = ranges[name]
            most = most or ranges[name].limit
            if name == "vram" and any(
                each.unit != "Mi" for each in (written.request, written.limit, most, least or most)
            ):
                raise ValueError("cannot set vram that is in percent; write it like 10Gi")
            if name != "vram" and len(ranges.keys() - {"vram"}) > 1:
                raise ValueError("cannot set a mix of tflops and compute; use one of them for request and limit")
            if not most.value or (least and least.value > most.value):
                raise ValueError(f"the most {name} is {most}, which is too little; raise bounds.max.{name}")


class ProfileSpec(Strict):
    resources: ProfileResources = Field(default_factory=ProfileResources)
    qos: Qos | None = None
    gpu_model: Annotated[tuple[Model, ...], BeforeValidator(parse.models)] = ()
    gpu_count: Annotated[int, Field(strict=True, ge=1, le=MOST_GPUS), UNQUOTED] | None = None
    pool_name: Annotated[str, BeforeValidator(parse.object_name)] | None = None
    auto_scaling_config: AutoScalingConfig = Field(default_factory=AutoScalingConfig)

    @field_validator("auto_scaling_config")
    @classmethod
    def _can_be_set(cls, config: AutoScalingConfig, info: ValidationInfo) -> AutoScalingConfig:
        if "resources" in info.data:
            config.check(info.data["resources"])
        return config


class ProfileMetadata(Lenient):
    name: str
    namespace: str = ""


class WorkloadProfile(Strict):
    api_version: Annotated[str, one_of([API_VERSION])]
    kind: Annotated[str, one_of(["WorkloadProfile"])]
    metadata: ProfileMetadata
    spec: ProfileSpec
    status: dict[str, Any] | None = None


def parse_profile(name: str, spec: object) -> ProfileSpec:
    """Raises InvalidError, which names the profile, for the author of a pod to read."""
    with errors_under(f"WorkloadProfile {quote(name)}: spec"):
        return decode(ProfileSpec, spec)
