"""Parsing the values of annotations, resources and WorkloadProfiles. Each parser raises ValueError."""

import re
from fractions import Fraction
from typing import TypeVar

from dra_driver.model.api.gpu_request import MOST_GPUS, Amount, Model
from dra_driver.model.api.share_config import QOS_LEVELS, QosName
from dra_driver.model.common.errors import quote, suggest
from dra_driver.model.common.quantity import MIB, exact_quantity, larger_spelling, parse_quantity

_MOST_LISTED = 64
_LARGEST_MIB = 16 << 20
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

_Word = TypeVar("_Word", bound=str)


def number(value: object, least: int, most: int, what: str = "a number") -> Fraction:
    """As a quantity, since the API server turns 3000 into 3k."""
    try:
        found = exact_quantity(value)
    except ValueError:
        raise ValueError(f"{quote(value)} is not {what}") from None
    if not least <= found <= most:
        raise ValueError(f"must be from {least} to {most}, not {quote(value)}")
    return found


def duration(value: object) -> int:
    """In seconds."""
    text = str(value).strip()
    if not re.fullmatch(r"([0-9]{1,7}[dhms]){1,4}", text):
        raise ValueError(f"{quote(value)} is not a length of time; write it like 3d, 12h or 1h30m")
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"([0-9]+)(.)", text))


def spelt_duration(seconds: int) -> str:
    """As `duration` reads it."""
    parts = []
    for unit, length in _SECONDS.items():
        count, seconds = divmod(seconds, length)
        parts.append(f"{count}{unit}" * bool(count))
    return "".join(parts) or "0s"


def whole_number(value: object, least: int = 0, most: int = _LARGEST_MIB) -> int:
    found = number(value, least, most, "a whole number")
    if found.denominator != 1:
        raise ValueError(f"{quote(value)} is not a whole number")
    return int(found)


def gpu_count(value: object) -> int:
    return whole_number(value, 1, MOST_GPUS)


def percent(value: object) -> Amount:
    text = value.strip().removesuffix("%") if isinstance(value, str) else value
    amount = number(text, 0, 100, "a percentage, such as 25")
    if 0 < amount < 1:
        raise ValueError(f"is in percent, so {quote(value)} is less than 1%; a quarter is 25")
    return Amount(amount, "%")


def tflops(value: object) -> Amount:
    return Amount(number(value, 0, 1_000_000, "a number of TFLOPS, such as 100"), "TFLOPS")


def memory(value: object) -> Amount:
    """A quantity, or a percentage of the GPU's."""
    if isinstance(value, str) and value.strip().endswith("%"):
        amount = percent(value)
        if not amount.value:
            raise ValueError("must be more than 0%")
        return amount
    size = parse_quantity(value)
    if size < MIB:
        raise ValueError(f"is in bytes, so {quote(value)} is less than 1Mi; {larger_spelling(value)}")
    return mebibytes(-(-size // MIB))


def mebibytes(count: int) -> Amount:
    if count > _LARGEST_MIB:
        raise ValueError(f"{count}Mi is more than any GPU has")
    return Amount(Fraction(count), "Mi")


def names(value: object) -> tuple[str, ...]:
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


def models(value: object) -> tuple[Model, ...]:
    """Whole words, so that A10 is no A100. `*A10*` is any name with that in it."""
    found = tuple(Model(item.strip("*"), whole_words="*" not in item) for item in names(value))
    if any("*" in model.text for model in found):
        raise ValueError("* can stand only at the start and the end; give words of the product name, such as H100")
    return found


def word(value: object, choices: tuple[_Word, ...]) -> _Word:
    for choice in choices:
        if str(value).strip().lower() == choice.lower():
            return choice
    raise ValueError(f"unknown value {quote(value)}; {suggest(value, choices)}")


def object_name(value: object) -> str:
    name = str(value).strip()
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
        raise ValueError(f"{quote(value)} is not the name of an object, which has lower-case letters, digits, - and .")
    return name


def qos(value: object) -> QosName:
    return word(value, QOS_LEVELS)


def boolean(value: object) -> bool:
    return word(value, ("true", "false")) == "true"


def mig_profile(value: object) -> str:
    name = str(value).strip().lower()
    if not re.fullmatch(r"([0-9]c\.)?[0-9]{1,2}g\.[0-9]{1,4}gb([+-][a-z.]{1,10})?", name):
        raise ValueError(f"{quote(value)} is not the name of a MIG profile; write it like 1g.10gb")
    return name
