"""Decoding users' objects with pydantic, and saying what is wrong in their terms."""

import re
import typing
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from dra_driver.model import quantity
from dra_driver.model.errors import InvalidError, Problem, quote, suggest

_Model = TypeVar("_Model", bound=BaseModel)

_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "tuple_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "int_type": "a whole number",
}


class Lenient(BaseModel):
    """Part of an object that Kubernetes defines: fields that the driver does not read are passed over."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


class Strict(Lenient):
    """An object that the driver defines: an unknown field is an error."""

    model_config = ConfigDict(extra="forbid")


def one_of(choices: Iterable[str]) -> BeforeValidator:
    allowed = tuple(choices)

    def check(value: object) -> object:
        if value not in allowed:
            raise ValueError(f"unknown value {quote(value)}; {suggest(value, allowed)}")
        return value

    return BeforeValidator(check)


def _unquote_number(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


UNQUOTED = BeforeValidator(_unquote_number)


def _limit_in_mib(value: object) -> int:
    mib = quantity.parse_quantity(value) // quantity.MIB
    if mib < 1:
        raise ValueError(f"invalid limit {quote(value)}: it is less than 1Mi; write it like 10Gi or 512Mi")
    return mib


MemoryLimit = Annotated[
    int,
    BeforeValidator(_limit_in_mib),
    WithJsonSchema(
        {"anyOf": [{"type": "string", "pattern": quantity.PATTERN}, {"type": "number", "minimum": quantity.MIB}]}
    ),
]


def decode(model: type[_Model], data: object) -> _Model:
    """Raises InvalidError with every problem found."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidError(_explain(model, details) for details in error.errors()) from None


def field_path(location: Sequence[str | int]) -> str:
    """`a.b[0]["odd key"]`"""
    plain = re.compile(r"[A-Za-z][A-Za-z0-9]{0,63}")
    parts = (f".{part}" if isinstance(part, str) and plain.fullmatch(part) else f"[{quote(part)}]" for part in location)
    return "".join(parts).removeprefix(".")


def _explain(model: type[BaseModel], error: ErrorDetails) -> Problem:
    location, kind = tuple(part for part in error["loc"] if part != "[key]"), error["type"]
    path, context = field_path(location), error.get("ctx", {})
    if kind == "extra_forbidden":
        owner, name = _model_at(model, location[:-1]), str(location[-1])
        remedy = getattr(owner, "refused_fields", {}).get(name)
        known = (field.alias or "" for field in owner.model_fields.values())
        return Problem(path, remedy or f"unknown field; {suggest(name, known)}", malformed=True)
    if kind == "missing":
        return Problem(path, "is required", malformed=True)
    if kind in _EXPECTED:
        return Problem(path, f"must be {_EXPECTED[kind]}, not {quote(error['input'])}", malformed=True)
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return Problem(path, f"unknown value {quote(error['input'])}; use {' or '.join(choices)}", malformed=True)
    if kind == "value_error":
        return Problem(path, str(context["error"]))
    if kind in ("greater_than_equal", "less_than_equal"):
        bound = f"at least {context['ge']}" if "ge" in context else f"at most {context['le']}"
        return Problem(path, f"must be {bound}, not {quote(error['input'])}")
    return Problem(path, error["msg"], malformed=True)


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
