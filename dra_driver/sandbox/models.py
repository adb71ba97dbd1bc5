"""The GPU models that can be simulated, and lists of them such as `h100:2,l4:1`."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from dra_driver.model.common.errors import DriverError, quote, suggest
from dra_driver.sandbox.paths import asset

MOST_GPUS = 16


@dataclass(frozen=True)
class SimulatedGpu:
    model: str
    mig: bool = False
    links: str | None = None
    """nvlink, which joins neighbours in pairs, or nvswitch, which joins all."""


@cache
def models() -> dict[str, dict[str, Any]]:
    known: dict[str, dict[str, Any]] = yaml.load(asset("models.yaml").read_text(), yaml.CSafeLoader)
    return known


def parse_gpus(text: str) -> list[SimulatedGpu]:
    gpus: list[SimulatedGpu] = []
    for entry in text.split(","):
        match = re.fullmatch(r"([^+:]+)(\+mig)?(?:\+(nvlink|nvswitch))?(?::([0-9]{1,4}))?", entry.strip().lower())
        if not match or int(match[4] or 1) < 1:
            raise DriverError(
                f"cannot read {quote(entry)} as GPUs; write MODEL[+mig][+nvlink|+nvswitch]:COUNT, such as h100:2"
            )
        model = match[1]
        mig = bool(match[2])
        if model not in models():
            raise DriverError(f"unknown GPU model {quote(model)}; {suggest(model, models())}")
        if mig and "profiles" not in models()[model]:
            raise DriverError(f"{model} does not support MIG; remove +mig")
        gpus += [SimulatedGpu(model, mig, match[3])] * int(match[4] or 1)
    if len(gpus) > MOST_GPUS:
        raise DriverError(f"{quote(text)} makes {len(gpus)} GPUs, but a simulated node has at most {MOST_GPUS}")
    return gpus
