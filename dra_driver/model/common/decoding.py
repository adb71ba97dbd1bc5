"""Decoding users' objects with pydantic, and saying what is wrong in their terms."""

import json
import re
import typing
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from dra_driver.model.common import quantity
from dra_driver.model.common.errors import InvalidError, Problem, abridged, quote, refuse, suggest

_Model = TypeVar("_Model", bound=BaseModel)

_AS_API_SERVER = "as the API server"
_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "tuple_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "int_type": "a whole number",
}
_COUNTED = {"too_long": "entries", "string_too_long": "characters"}
LARGEST_PARAMETERS = 10 << 10  # the API server's own limit
DEEPEST_PARAMETERS = 32

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)


class Lenient(BaseModel):
    """Part of an object that Kubernetes defines: fields that the driver does not read are passed over."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict) or None not in data.values():
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


def _allow_nulls(schema: dict[str, Any]) -> None:
    """A key with nothing after it is null in YAML."""
    null = {"type": "null"}
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()) and null not in field.get("anyOf", ()):
            notes = {key: field.pop(key) for key in ("default", "description", "title") if key in field}
            schema["properties"][name] = {"anyOf": [field, null], **notes}


class Strict(Lenient):
    """An object that the driver defines: an unknown field is an error."""

    model_config = ConfigDict(extra="forbid", json_schema_extra=_allow_nulls)


def one_of(choices: Iterable[str]) -> BeforeValidator:
    allowed = tuple(choices)

    def check(value: object) -> object:
        if value not in allowed:
            raise ValueError(f"unknown value {quote(value)}; {suggest(value, allowed)}")
        return value

    return BeforeValidator(check)


def _unquote_number(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
        if info.context == _AS_API_SERVER:
            raise ValueError(f"the API server refuses the text {quote(value)} here; write {int(value)} without quotes")
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


UNQUOTED = BeforeValidator(_unquote_number)


def _percent_schema(least: int) -> WithJsonSchema:
    quoted = {"type": "string", "pattern": f"^0{{0,15}}([{least}-9]|[1-9][0-9]|100)$"}
    return WithJsonSchema({"anyOf": [{"type": "integer", "minimum": least, "maximum": 100}, quoted]})


Percent = Annotated[int, Field(strict=True, ge=0, le=100), UNQUOTED, _percent_schema(0)]
PositivePercent = Annotated[int, Field(strict=True, ge=1, le=100), UNQUOTED, _percent_schema(1)]


def _limit_in_mib(value: object) -> int:
    mib = quantity.parse_quantity(value) // quantity.MIB
    if mib < 1:
        raise ValueError(f"invalid limit {quote(value)}: it is less than 1Mi; {quantity.larger_spelling(value)}")
    return mib


MemoryLimit = Annotated[
    int,
    BeforeValidator(_limit_in_mib),
    WithJsonSchema(
        {"anyOf": [{"type": "string", "pattern": quantity.PATTERN}, {"type": "number", "minimum": quantity.MIB}]}
    ),
]


def decode(model: type[_Model], data: object) -> _Model:
    """Raises InvalidError with the problems found."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidError(_explain(model, details) for details in error.errors(include_url=False)) from None


def quoted_numbers(model: type[BaseModel], data: object) -> list[Problem]:
    """The errors of `data` that decodes. Outside opaque parameters, the API server takes no number in quotes."""
    try:
        model.model_validate(data, context=_AS_API_SERVER)
    except ValidationError as error:
        return abridged(_explain(model, details) for details in error.errors())
    return []


def decode_parameters(model: type[_Model], data: object) -> _Model:
    """For a config's opaque parameters, which nobody has looked into before. It reads beyond neither limit."""
    remedy = "remove what the driver does not read"
    size = depth = 0
    for piece in _COMPACT.iterencode(data):
        size += len(piece.encode(errors="replace"))
        brackets = piece.partition('"')[0]  # text, if a piece has any, comes last
        depth += sum(map(brackets.count, "[{")) - sum(map(brackets.count, "]}"))
        if depth > DEEPEST_PARAMETERS:
            refuse("", f"is nested more than {DEEPEST_PARAMETERS} levels deep; {remedy}", malformed=True)
        if size > LARGEST_PARAMETERS:
            refuse("", f"is more than {LARGEST_PARAMETERS >> 10} KiB of JSON; {remedy}", malformed=True)
    return decode(model, data)


def field_path(location: Sequence[str | int]) -> str:
    """`a.b[0]["odd key"]`"""
    plain = re.compile(r"[A-Za-z][A-Za-z0-9]{0,63}")
    parts = (f".{part}" if isinstance(part, str) and plain.fullmatch(part) else f"[{quote(part)}]" for part in location)
    return "".join(parts).removeprefix(".")


def _explain(model: type[BaseModel], error: ErrorDetails) -> Problem:
    location = tuple(part for part in error["loc"] if part != "[key]")
    kind = error["type"]
    path = field_path(location)
    context = error.get("ctx", {})
    if kind == "extra_forbidden":
        owner = _model_at(model, location[:-1])
        name = str(location[-1])
        remedy = getattr(owner, "refused_fields", {}).get(name)
        known = (field.alias or "" for field in owner.model_fields.values())
        return Problem(path, remedy or f"unknown field; {suggest(name, known)}", malformed=True)
    if kind == "missing":
        return Problem(path, "is required", malformed=True)
    if kind in _EXPECTED:
        found = error["input"]
        return Problem(path, f"must be {_EXPECTED[kind]}, not {quote(found)}{_quoting(kind, found)}", malformed=True)
    if kind in _COUNTED:
        return Problem(path, f"must have at most {context['max_length']} {_COUNTED[kind]}", malformed=True)
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return Problem(path, f"unknown value {quote(error['input'])}; use {' or '.join(choices)}", malformed=True)
    if kind == "value_error":
        return Problem(path, str(context["error"]))
    if kind in ("greater_than_equal", "less_than_equal"):
        bound = f"at least {context['ge']}" if "ge" in context else f"at most {context['le']}"
        return Problem(path, f"must be {bound}, not {quote(error['input'])}")
    return Problem(path, error["msg"], malformed=True)


def _quoting(kind: str, found: object) -> str:
    if kind == "string_type" and isinstance(found, int | float):
        return "; put it in quotes"
    if kind == "bool_type" and isinstance(found, str) and found.lower() in ("true", "false"):
        return f"; write {found.lower()} without quotes"
    return ""


def _model_at(model: type[BaseModel], location: Sequence[str | int]) -> type[BaseModel]:
    for part in location:
        for field in model.model_fields.values():
            if field.alias == part:
                model = _model_in(field.annotation) or model
                break
    return model


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)
