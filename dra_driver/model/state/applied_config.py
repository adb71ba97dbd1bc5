"""The config under which a GPU is offered. It changes only while it is idle, so that its claims stay counted.

Users' nodes store these, so every change of shape needs a new `format` and a migration.
"""

from typing import Any, Literal

from pydantic import Field, model_validator

from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.common.decoding import Strict


class PoolPolicy(Strict):
    """What a GPU's pool asks for. With no pool, the defaults hold."""

    pool: str | None = None
    spec: PoolSpec = Field(default_factory=PoolSpec)
    mig_is_managed: bool = Field(default=False)
    """The GPU Operator's MIG manager owns the mode and the instances."""
    limiter_fails: Literal[True] | None = None
    """Its shares would have the limiter, which has failed its check on this model."""

    @property
    def uses_limiter(self) -> bool:
        return self.spec.allows("Share") and bool(self.spec.share.hard_limits)

    @property
    def allows_shares(self) -> bool:
        return self.spec.allows("Share") and not self.limiter_fails


class SchedulerFeatures(Strict):
    """What a cluster's scheduler can count without fault."""

    counters: bool
    """Devices that overlap."""
    capacity: bool
    """Several claims on one device."""
    both_at_once: bool
    """Several claims on a device that overlaps others."""

    def covers(self, other: "SchedulerFeatures") -> bool:
        return all(getattr(self, name) for name, needed in other if needed)


class AppliedConfig(Strict):
    format: Literal[4] = 4
    policy: PoolPolicy
    abilities: SchedulerFeatures

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Formats 2 to 4 only added fields that have defaults."""
        return stored | {"format": 4} if isinstance(stored, dict) and stored.get("format") in (1, 2, 3) else stored
