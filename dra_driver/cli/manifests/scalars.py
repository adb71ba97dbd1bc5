"""The values that kubectl gives to YAML's scalars. Its parser is go-yaml v2, which follows neither YAML 1.1 nor 1.2."""

import math
import re
from base64 import b64decode
from decimal import Decimal

from dra_driver.model.common.errors import quote

_TAG = "tag:yaml.org,2002:"
_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}
_WORDS: dict[str, object] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_WORDS |= {"": None} | dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan)
_WORDS |= {sign + word: math.inf for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")}
_INTEGER = re.compile(
    r"([-+]?)(?:0[xX]0*([0-9a-fA-F]{1,16})|0[bB]0*([01]{1,64})|0[oO]?0*([0-7]{1,22})|(0|[1-9][0-9]{0,19}))"
)
_BASES = (16, 2, 8, 10)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")
_INT64 = 1 << 63


def plain_value(text: str) -> object:
    """Of a scalar with neither quotes nor a tag. It can be infinite or NaN, which JSON has no place for."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or (text[0] == "." and _STRAY_UNDERSCORE.search(text)):
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        group = match.lastindex or 0
        number = int(match[1] + match[group], _BASES[group - 2])
        if -_INT64 <= number < _INT64:
            return number
        if not match[1] and number < 2 * _INT64:
            return float(number)
    return json_number(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def json_number(text: str) -> int | float:
    """kubectl sends 2.0 and 1e3 as whole numbers."""
    number = float(text)
    return int(Decimal(repr(number))) if number.is_integer() and abs(number) < _INT64 else number


def tagged_value(text: str, tag: str) -> object:
    """Raises ValueError. A tag that kubectl does not know makes text."""
    name = tag.removeprefix(_TAG)
    if name == "binary":
        return b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
    if name not in _TYPES:
        return text
    value = plain_value(text)
    if type(value) not in _TYPES[name] or (name == "int" and not _INTEGER.fullmatch(text.replace("_", ""))):
        raise ValueError(f"{quote(text)} is no {name}")
    return value


def key_of(value: object) -> str | None:
    """None for what cannot be one. JSON's keys are text, so `on:` becomes "true" and `010:` becomes "8"."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else None
