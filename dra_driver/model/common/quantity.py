"""Kubernetes quantities, such as 10Gi."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from dra_driver.model.common.errors import quote

MIB = 1 << 20
GIB = 1 << 30
TOO_LARGE = 1 << 62
"""Stands for a stored quantity that cannot be parsed."""

_BINARY = {"Ki": 1 << 10, "Mi": MIB, "Gi": GIB, "Ti": 1 << 40, "Pi": 1 << 50, "Ei": 1 << 60}
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_NUMBER = r"[+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
PATTERN = rf"^({_NUMBER})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{{1,2}}|)$"
_LARGEST = (1 << 63) - 1


def parse_quantity(value: object) -> int:
    """The value in whole units, rounded up as Kubernetes does. Raises ValueError."""
    return math.ceil(exact_quantity(value))


def exact_quantity(value: object) -> Fraction:
    """Raises ValueError."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    match = re.fullmatch(PATTERN, text)
    if not match:
        too_long = re.search(r"[0-9]{31}|[0-9.][eE][+-]?[0-9]{3}", text)
        limit = ", which has at most 30 digits, and 2 in its exponent" if too_long else ""
        raise ValueError(f"{quote(value)} is not a quantity{limit}; {_remedy(text)}")
    number, suffix = match.groups()
    if suffix in _BINARY:
        scale = Fraction(_BINARY[suffix])
    else:
        scale = Fraction(10) ** (_DECIMAL_EXPONENTS[suffix] if suffix in _DECIMAL_EXPONENTS else int(suffix[1:]))
    amount = Fraction(number) * scale
    if abs(math.ceil(amount)) > _LARGEST:
        raise ValueError(
            f"{quote(value)} is too large for a quantity, which is less than 8Ei; write it like 10Gi or 512Mi"
        )
    return amount


@lru_cache(maxsize=1024)
def stored_quantity(value: str | int) -> Fraction:
    """The API server stores larger ones than the driver takes, and one tenant's must not spoil everyone's view."""
    try:
        return exact_quantity(value)
    except ValueError:
        return Fraction(TOO_LARGE)


def stored_amount(value: str | int) -> int:
    return math.ceil(stored_quantity(value))


def larger_spelling(value: object) -> str:
    """The remedy for an amount of memory that is too small. To Kubernetes, 512m is about half a byte."""
    return _remedy(str(value) if str(value).endswith("m") else "")


def _remedy(text: str) -> str:
    if match := re.fullmatch(rf"({_NUMBER})\s*([kmgtp])i?b?", text, re.IGNORECASE):
        return f'did you mean "{match[1]}{match[2].upper()}i"?'
    return "write it like 10Gi or 512Mi"


def format_bytes(amount: int) -> str:
    """The spelling that the API server stores unchanged, so that what was sent compares equal to what is read."""
    for suffix, scale in reversed(_BINARY.items()):
        if amount and amount % scale == 0:
            return f"{amount // scale}{suffix}"
    for suffix, exponent in reversed(_DECIMAL_EXPONENTS.items()):
        if amount and exponent > 0 and amount % 10**exponent == 0:
            return f"{amount // 10**exponent}{suffix}"
    return str(amount)
