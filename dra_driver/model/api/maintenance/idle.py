"""What a GPUPool does about idle tenants, and what a pod can say to that. All times are in seconds."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import BeforeValidator, StrictBool

from dra_driver.model.api import parse
from dra_driver.model.api.share_config import Qos
from dra_driver.model.common.decoding import Strict
from dra_driver.model.common.names import API_GROUP

# Not under the API group itself, whose annotations ask for GPUs.
OPT_OUT_ANNOTATION = f"idle.{API_GROUP}/opt-out"
REQUEST_ANNOTATION = f"idle.{API_GROUP}/request"
"""A time, a slash, and Suspend or Resume. The plugin acts once on each value."""
DEFAULT_TURN_SECONDS = 60


def _some_time(value: object) -> int:
    if seconds := parse.duration(value):
        return seconds
    raise ValueError("must be at least 1s")


SomeTime = Annotated[int, BeforeValidator(_some_time)]


class IdleRule(Strict):
    qos: Qos | None = None
    """None: each level that has no rule of its own."""
    suspend_after: SomeTime | None = None
    evict_after: SomeTime | None = None
    allow_opt_out: StrictBool = False
    dry_run: StrictBool = False
    """Of `evict_after`."""


def rule_for(rules: Iterable[IdleRule] | None, qos: str) -> IdleRule:
    """One that does nothing, if none covers that level."""
    by_qos: dict[str | None, IdleRule] = {rule.qos: rule for rule in rules or ()}
    return by_qos.get(qos) or by_qos.get(None) or IdleRule()


def opts_out(annotations: Mapping[str, str]) -> bool:
    return annotations.get(OPT_OUT_ANNOTATION, "").strip().lower() == "true"
