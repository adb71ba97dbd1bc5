"""The fields of a claim, of any API version, whose types its conversion relies on."""

from typing import Annotated, Any

from pydantic import Field

from dra_driver.model.common.decoding import Lenient


class _Cel(Lenient):
    expression: str


class _Selector(Lenient):
    cel: _Cel


class Selecting(Lenient):
    selectors: tuple[_Selector, ...] = ()


class _Capacity(Lenient):
    requests: dict[str, Any] | None = None


class _SubRequest(Selecting):
    device_class_name: str = ""
    capacity: _Capacity | None = None


class _Request(_SubRequest):
    name: str
    exactly: _SubRequest | None = None
    first_available: Annotated[tuple[_SubRequest, ...], Field(min_length=1)] | None = None


class _Opaque(Lenient):
    parameters: dict[str, Any] | None = None


class _Config(Lenient):
    requests: tuple[str, ...] = ()
    opaque: _Opaque | None = None


class _Devices(Lenient):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[dict[str, Any], ...] = ()
    config: tuple[_Config, ...] = ()


class AnyClaimSpec(Lenient):
    devices: _Devices | None = None
    parameters_ref: dict[str, Any] | None = None
