"""The settings of translation, as they stand under `translate` in the chart's values."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool

from dra_driver.model.api import parse
from dra_driver.model.common.decoding import MemoryLimit, Strict


class Dialects(Strict):
    annotations: StrictBool = True
    arena: StrictBool = True
    hami: StrictBool = True
    instaslice: StrictBool = True
    kai: StrictBool = True
    nos: StrictBool = True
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


class TranslationSettings(Strict):
    enabled: StrictBool = True
    dialects: Dialects = Field(default_factory=Dialects)
    memory_units: MemoryUnits = Field(default_factory=MemoryUnits)
    models: tuple[GpuModel, ...] = ()
    memory_quota: StrictBool = True
