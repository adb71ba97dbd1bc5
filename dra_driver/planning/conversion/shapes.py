"""As much of the shape of a claim, of any version, as its conversion relies on. The checks raise InvalidError."""

from typing import Annotated, Any

from pydantic import Field

from dra_driver.model.common.decoding import Lenient, decode


class _Cel(Lenient):
    expression: str


class _Selector(Lenient):
    cel: _Cel


class _Selecting(Lenient):
    selectors: tuple[_Selector, ...] = ()


class _Capacity(Lenient):
    requests: dict[str, Any] | None = None


class _Way(_Selecting):
    device_class_name: str = ""
    capacity: _Capacity | None = None


class _Request(_Way):
    name: str
    exactly: _Way | None = None
    first_available: Annotated[tuple[_Way, ...], Field(min_length=1)] | None = None


class _Opaque(Lenient):
    parameters: dict[str, Any] | None = None


class _Config(Lenient):
    requests: tuple[str, ...] = ()
    opaque: _Opaque | None = None


class _Devices(Lenient):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[dict[str, Any], ...] = ()
    config: tuple[_Config, ...] = ()


class _Spec(Lenient):
    devices: _Devices | None = None
    parameters_ref: dict[str, Any] | None = None


def check_claim_spec(spec: object) -> None:
    decode(_Spec, spec)


def check_selectors(holder: object) -> None:
    decode(_Selecting, holder)
