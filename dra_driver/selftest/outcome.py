"""How a check ends."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    detail: str


class FailedError(Exception):
    pass


class SkippedError(Exception):
    pass


def require(condition: object, figures: str, fault: str) -> str:
    """Returns the figures, so that a check reports them whichever way it ends."""
    if not condition:
        raise FailedError(f"{fault}: {figures}")
    return figures
