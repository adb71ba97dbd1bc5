"""WorkloadProfile: what a kind of pod needs of GPUs, under a name. The fields are those of TensorFusion's."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from dra_driver.model.ask import (
    MOST_GPUS,
    Amount,
    Model,
    Range,
    parse_memory,
    parse_models,
    parse_object_name,
    parse_percent,
    parse_tflops,
)
from dra_driver.model.decoding import UNQUOTED, Lenient, Strict, decode, one_of
from dra_driver.model.errors import InvalidError, quote
from dra_driver.model.names import API_VERSION
from dra_driver.model.share_config import Qos


class Amounts(Strict):
    """Of each GPU."""

    vram: Annotated[Amount, BeforeValidator(parse_memory)] | None = None
    tflops: Annotated[Amount, BeforeValidator(parse_tflops)] | None = None
    compute: Annotated[Amount, BeforeValidator(parse_percent)] | None = None

    @model_validator(mode="after")
    def _one_measure_of_compute(self) -> Self:
        if self.tflops and self.compute:
            raise ValueError("tflops and compute say the same thing; keep one")
        return self


class Resources(Strict):
    requests: Amounts = Field(default_factory=Amounts)
    limits: Amounts = Field(default_factory=Amounts)

    @property
    def memory(self) -> Range | None:
        return Range.of(self.requests.vram, self.limits.vram)

    @property
    def compute(self) -> Range | None:
        return Range.of(self.requests.tflops or self.requests.compute, self.limits.tflops or self.limits.compute)

    @model_validator(mode="after")
    def _limits_cover_requests(self) -> Self:
        _ = self.memory, self.compute
        return self


class ProfileSpec(Strict):
    resources: Resources = Field(default_factory=Resources)
    qos: Qos | None = None
    gpu_model: Annotated[tuple[Model, ...], BeforeValidator(parse_models)] = ()
    gpu_count: Annotated[int, Field(strict=True, ge=1, le=MOST_GPUS), UNQUOTED] | None = None
    pool_name: Annotated[str, BeforeValidator(parse_object_name)] | None = None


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
    try:
        return decode(ProfileSpec, spec)
    except InvalidError as error:
        raise error.under(f"WorkloadProfile {quote(name)}: spec") from None
