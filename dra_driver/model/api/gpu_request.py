"""What a container asks of GPUs, in whichever dialect it was written."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from dra_driver.model.api.share_config import QosName

MOST_GPUS = 32  # as many devices as a claim can have


@dataclass(frozen=True)
class Amount:
    value: Fraction
    unit: Literal["Mi", "%", "TFLOPS"]

    def __str__(self) -> str:
        return f"{float(self.value):.10g}{' ' * (self.unit == 'TFLOPS')}{self.unit}"


@dataclass(frozen=True)
class Range:
    """What is booked, and the most that may be used."""

    request: Amount
    limit: Amount

    @classmethod
    def of(cls, request: Amount | None, limit: Amount | None = None) -> "Range | None":
        """One that is missing takes the other."""
        request = request or limit
        limit = limit or request
        if not (request and limit and limit.value):
            return None
        if request.unit == limit.unit and request.value > limit.value:
            raise ValueError(f"the limit {limit} is less than the request {request}; raise it")
        return cls(request, limit)


@dataclass(frozen=True)
class Model:
    """Part of a product name. Case does not matter."""

    text: str
    whole_words: bool = True
    at_start: bool = False

    @property
    def pattern(self) -> str:
        """For Python and for RE2."""
        edge = r"\b" if self.whole_words else ""
        return "^" * self.at_start + edge + literal_pattern(self.text) + edge

    def matches(self, product_name: str) -> bool:
        return bool(re.search(self.pattern, product_name, re.IGNORECASE | re.ASCII))


@dataclass(frozen=True)
class Choice:
    """Which GPUs will do. An empty list allows all."""

    models: tuple[Model, ...] = ()
    also_models: tuple[Model, ...] = ()
    """A second list, which holds as well."""
    other_than_models: tuple[Model, ...] = ()
    uuids: tuple[str, ...] = ()
    other_than_uuids: tuple[str, ...] = ()
    indices: tuple[int, ...] = ()
    pool: str | None = None
    one_numa_node: bool = False

    def allows(self, product_name: str, pool: str | None) -> bool:
        """`pool` is None where it is not known."""
        return (
            all(any(it.matches(product_name) for it in each) for each in (self.models, self.also_models) if each)
            and not any(model.matches(product_name) for model in self.other_than_models)
            and (None in (self.pool, pool) or self.pool == pool)
        )


@dataclass(frozen=True)
class GpuRequest:
    """Amounts are of each device. With none, it asks for whole GPUs."""

    count: int = 1
    memory: Range | None = None
    compute: Range | None = None
    compute_is_enforced: bool = False
    """By the system that the pod was written for."""
    exclusive: bool = False
    """Whole GPUs, with at least `memory`."""
    partition: bool = False
    """MIG partitions: of `profile`, or else with at least `memory`."""
    profile: str | None = None
    """Without `partition`, a share of such a partition."""
    strategy: str | None = None
    qos: QosName | None = None
    choice: Choice = Choice()

    @property
    def profile_mib(self) -> int | None:
        """As the profile's name gives it. A partition has a little less."""
        return int(self.profile.partition("g.")[2].partition("gb")[0]) * 1024 if self.profile else None

    @property
    def is_share(self) -> bool:
        has_all_memory = self.memory is None or self.memory.request == Amount(Fraction(100), "%")
        return not (self.partition or self.exclusive or (has_all_memory and not self.compute))


def literal_pattern(text: str) -> str:
    """A regular expression that matches just `text`. RE2 refuses some of what `re.escape` writes."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
