"""The settings of translation, as they stand under `translate` in the chart's values."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_resources import is_gpu_resource, is_read
from dra_driver.model.api.pool import MOST_TENANTS
from dra_driver.model.common.decoding import MemoryLimit, Strict
from dra_driver.model.common.errors import quote
from dra_driver.model.common.names import API_GROUP

SETTINGS_ANNOTATION = f"{API_GROUP}/translate"
"""On the CRD of GPUDevices, for the commands that translate as the webhook does."""


class Dialects(Strict):
    annotations: StrictBool = True
    arena: StrictBool = True
    hami: StrictBool = True
    instaslice: StrictBool = True
    kai: StrictBool = True
    nos: StrictBool = True
    shared: StrictBool = True
    tensorfusion: StrictBool = True
    volcano: StrictBool = True
    plain: StrictBool = False
    """Such pods must keep running on nodes that still have the device plugin."""


class MemoryUnits(Strict):
    """What 1 of each system's memory resource stands for, in MiB."""

    arena: MemoryLimit = 1024
    hami: MemoryLimit = 1
    volcano: MemoryLimit = 1


class GpuModel(Strict):
    name: str = Field(max_length=64)
    """The whole product name."""
    memory: MemoryLimit | None = None
    tflops: Annotated[float, BeforeValidator(lambda value: float(parse.tflops(value).value))] | None = None


def _check_read(resource: str) -> str:
    if not is_read(resource):
        raise ValueError(f"no dialect reads {quote(resource)}; give the usual name, such as nvidia.com/gpumem")
    return resource


class TranslationSettings(Strict):
    enabled: StrictBool = True
    dialects: Dialects = Field(default_factory=Dialects)
    memory_units: MemoryUnits = Field(default_factory=MemoryUnits)
    models: tuple[GpuModel, ...] = ()
    memory_quota: StrictBool = True
    resource_names: dict[str, Annotated[str, AfterValidator(_check_read)]] = Field(default_factory=dict)
    """For each resource that an administrator has renamed, the name that it usually has."""
    replicas: Annotated[int, Field(strict=True, ge=1, le=MOST_TENANTS)] | None = None
    """Of each device, under NVIDIA's device plugin."""

    def is_of_gpus(self, resource: str) -> bool:
        return resource in self.resource_names or is_gpu_resource(resource)

    def is_read(self, resource: str) -> bool:
        """By a dialect, under this name."""
        return resource in self.resource_names or is_read(resource)
