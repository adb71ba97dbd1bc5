"""NVIDIA's old GpuClaimParameters and MigDeviceClaimParameters, which chose devices as well as setting them up."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import MOST_GPUS, literal_pattern
from dra_driver.model.common import names
from dra_driver.model.common.decoding import UNQUOTED, Strict, decode, one_of
from dra_driver.model.common.errors import Problem, errors_under, quote
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import format_bytes, parse_quantity
from dra_driver.planning.translation.cel import Selectors, text

GROUP = "gpu.resource.nvidia.com"
KINDS = ("GpuClaimParameters", "MigDeviceClaimParameters")
_CHOOSING = ("count", "selector", "profile", "gpuClaimName")

_SIGNS = {"Equals": "==", "LessThan": "<", "LessThanOrEqualTo": "<=", "GreaterThan": ">", "GreaterThanOrEqualTo": ">="}
_TIE = f"request them in one claim, with the constraint matchAttribute: {names.DEFAULT_DRIVER}/parentUUID"


def _semantic(value: object) -> str:
    if not re.fullmatch(r"v?[0-9]{1,9}(\.[0-9]{1,9}){0,2}", str(value)):
        raise ValueError(f"{quote(value)} is not a version; write it like 7.0")
    return ".".join(str(int(part)) for part in [*str(value).removeprefix("v").split("."), "0", "0"][:3])


class _Comparison(Strict):
    operator: Annotated[str, one_of(_SIGNS)]


class _Size(_Comparison):
    value: Annotated[int, BeforeValidator(parse_quantity)]


class _Version(_Comparison):
    value: Annotated[str, BeforeValidator(_semantic)]


class _Selector(Strict):
    and_expression: tuple["_Selector", ...] | None = None
    or_expression: tuple["_Selector", ...] | None = None
    index: Annotated[int, Field(strict=True), UNQUOTED] | None = None
    uuid: str | None = None
    mig_enabled: StrictBool | None = None
    product_name: str | None = None
    brand: str | None = None
    architecture: str | None = None
    memory: _Size | None = None
    cuda_compute_capability: _Version | None = None
    driver_version: _Version | None = None
    cuda_driver_version: _Version | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.mig_enabled:
            raise ValueError(f"partitions no longer need a claim for their GPU; remove this one, and {_TIE}")
        return self


class _Spec(Strict):
    count: Annotated[int, Field(strict=True, ge=1, le=MOST_GPUS), UNQUOTED] | None = None
    selector: _Selector | None = None
    profile: Annotated[str, BeforeValidator(parse.mig_profile)] | None = None
    gpu_claim_name: str | None = None
    sharing: dict[str, Any] | None = None


@dataclass(frozen=True)
class ConvertedParameters:
    device_class: str
    count: int | None
    selectors: list[Object]
    parameters: Object | None
    """What is left for the claim's config."""
    warnings: list[Problem]


def chooses(data: object) -> bool:
    """Whether these are old parameters that choose devices."""
    spec = data.get("spec") if isinstance(data, dict) and data.get("kind") in KINDS else None
    return isinstance(spec, dict) and any(field in spec for field in _CHOOSING)


def convert_parameters(old: Object, driver: str) -> ConvertedParameters:
    """Raises InvalidError, with paths relative to `old`."""
    with errors_under("spec"):
        spec = decode(_Spec, old.get("spec") or {})
    selectors = Selectors(driver)
    is_mig = old["kind"] == KINDS[1]
    expressions = [
        spec.profile and selectors.equals("profile", spec.profile),
        spec.selector and _expression(spec.selector, selectors),
    ]
    kind = "MigDeviceConfig" if is_mig else "GpuConfig"
    parameters = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": kind, "sharing": _sharing(spec.sharing or {})}
    untied = Problem("spec.gpuClaimName", f"is ignored; to keep partitions on one GPU, {_TIE}", warning=True)
    return ConvertedParameters(
        device_class=names.MIG_CLASS if is_mig else names.GPU_CLASS,
        count=spec.count,
        selectors=[{"cel": {"expression": each}} for each in expressions if each and each != "true"],
        parameters=parameters if spec.sharing else None,
        warnings=[untied] if spec.gpu_claim_name else [],
    )


def _sharing(old: Object) -> Object:
    settings = old.get("timeSlicingConfig")
    if not isinstance(settings, dict) or "interval" in settings:
        return old
    return old | {"timeSlicingConfig": {"interval" if key == "timeSlice" else key: it for key, it in settings.items()}}


def _expression(selector: _Selector, selectors: Selectors) -> str:
    """A glob matched anywhere in a name. The class already leaves out GPUs that are in MIG mode."""
    attributes = selectors.attributes
    parts = list[str]()
    parts += (_expression(each, selectors) for each in selector.and_expression or ())
    if selector.or_expression is not None:
        parts.append(f"({' || '.join(_expression(each, selectors) for each in selector.or_expression) or 'false'})")
    if selector.index is not None:
        parts.append(f"{attributes}.index == {selector.index}")
    if selector.uuid is not None:
        parts.append(selectors.equals("uuid", selector.uuid))
    if size := selector.memory:
        amount = text(format_bytes(size.value))
        parts.append(f"{selectors.memory}.compareTo(quantity({amount})) {_SIGNS[size.operator]} 0")
    globs = {"productName": selector.product_name, "brand": selector.brand, "architecture": selector.architecture}
    for name, glob in globs.items():
        if glob is not None:
            parts.append(selectors.matches(name, ".*".join(map(literal_pattern, glob.strip("*").split("*")))))
    versions = {
        "cudaComputeCapability": selector.cuda_compute_capability,
        "driverVersion": selector.driver_version,
        "cudaDriverVersion": selector.cuda_driver_version,
    }
    for name, version in versions.items():
        if version:
            parts.append(f"{attributes}.{name}.compareTo(semver({text(version.value)})) {_SIGNS[version.operator]} 0")
    return " && ".join(part for part in parts if part != "true") or "true"
