"""What a container asks of GPUs, in whichever dialect it was written. The parsers raise ValueError."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeVar

from dra_driver.model.api.share_config import QOS_LEVELS, QosName
from dra_driver.model.common.errors import quote, suggest
from dra_driver.model.common.quantity import MIB, exact_quantity, larger_spelling, parse_quantity

MOST_GPUS = 32  # as many devices as a claim can have
_MOST_LISTED = 64
_LARGEST_MIB = 16 << 20

_Word = TypeVar("_Word", bound=str)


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
    strategy: str | None = None
    qos: QosName | None = None
    choice: Choice = Choice()

    @property
    def is_share(self) -> bool:
        has_all_memory = self.memory is None or self.memory.request == Amount(Fraction(100), "%")
        return not (self.partition or self.exclusive or (has_all_memory and not self.compute))


def literal_pattern(text: str) -> str:
    """A regular expression that matches just `text`. RE2 refuses some of what `re.escape` writes."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def parse_number(value: object, least: int, most: int, what: str = "a number") -> Fraction:
    """As a quantity, since the API server turns 3000 into 3k."""
    try:
        number = exact_quantity(value)
    except ValueError:
        raise ValueError(f"{quote(value)} is not {what}") from None
    if not least <= number <= most:
        raise ValueError(f"must be from {least} to {most}, not {quote(value)}")
    return number


def parse_whole(value: object, least: int = 0, most: int = _LARGEST_MIB) -> int:
    number = parse_number(value, least, most, "a whole number")
    if number.denominator != 1:
        raise ValueError(f"{quote(value)} is not a whole number")
    return int(number)


def parse_count(value: object) -> int:
    return parse_whole(value, 1, MOST_GPUS)


def parse_percent(value: object) -> Amount:
    text = value.strip().removesuffix("%") if isinstance(value, str) else value
    percent = parse_number(text, 0, 100, "a percentage, such as 25")
    if 0 < percent < 1:
        raise ValueError(f"is in percent, so {quote(value)} is less than 1%; a quarter is 25")
    return Amount(percent, "%")


def parse_tflops(value: object) -> Amount:
    return Amount(parse_number(value, 0, 1_000_000, "a number of TFLOPS, such as 100"), "TFLOPS")


def parse_memory(value: object) -> Amount:
    """A quantity, or a percentage of the GPU's."""
    if isinstance(value, str) and value.strip().endswith("%"):
        percent = parse_percent(value)
        if not percent.value:
            raise ValueError("must be more than 0%")
        return percent
    size = parse_quantity(value)
    if size < MIB:
        raise ValueError(f"is in bytes, so {quote(value)} is less than 1Mi; {larger_spelling(value)}")
    return mebibytes(-(-size // MIB))


def mebibytes(count: int) -> Amount:
    if count > _LARGEST_MIB:
        raise ValueError(f"{count}Mi is more than any GPU has")
    return Amount(Fraction(count), "Mi")


def parse_list(value: object) -> tuple[str, ...]:
    """With commas between."""
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {quote(value)}")
    items = tuple(dict.fromkeys(filter(None, map(str.strip, value.split(",")))))
    if not 1 <= len(items) <= _MOST_LISTED:
        raise ValueError(f"must list from 1 to {_MOST_LISTED} names, with commas between")
    for item in items:
        if not (item.isascii() and item.isprintable() and len(item) <= 64):
            raise ValueError(f"{quote(item)} is not a name, which is at most 64 printable ASCII characters")
    return items


def parse_models(value: object) -> tuple[Model, ...]:
    """Whole words, so that A10 is no A100. `*A10*` is any name with that in it."""
    models = tuple(Model(item.strip("*"), whole_words="*" not in item) for item in parse_list(value))
    if any("*" in model.text for model in models):
        raise ValueError("* can stand only at the start and the end; give words of the product name, such as H100")
    return models


def parse_word(value: object, choices: tuple[_Word, ...]) -> _Word:
    for choice in choices:
        if str(value).strip().lower() == choice.lower():
            return choice
    raise ValueError(f"unknown value {quote(value)}; {suggest(value, choices)}")


def parse_object_name(value: object) -> str:
    name = str(value).strip()
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
        raise ValueError(f"{quote(value)} is not the name of an object, which has lower-case letters, digits, - and .")
    return name


def parse_qos(value: object) -> QosName:
    return parse_word(value, QOS_LEVELS)


def parse_switch(value: object) -> bool:
    return parse_word(value, ("true", "false")) == "true"


def parse_profile_name(value: object) -> str:
    name = str(value).strip().lower()
    if not re.fullmatch(r"([0-9]c\.)?[0-9]{1,2}g\.[0-9]{1,4}gb([+-][a-z.]{1,10})?", name):
        raise ValueError(f"{quote(value)} is not the name of a MIG profile; write it like 1g.10gb")
    return name
