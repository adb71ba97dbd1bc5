"""A claim's spec as a user wrote it, in any API version, as far as `validate`, `convert` and the webhook read it."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from dra_driver.model.common.decoding import UNQUOTED, Lenient
from dra_driver.model.kube.claim import DeviceConfig

# The API server's own limits.
_MOST_ENTRIES = 32
_MOST_SUBREQUESTS = 8
_LONGEST_NAME = 63


class _Cel(Lenient):
    expression: str


class _Selector(Lenient):
    cel: _Cel | None = None  # a later Kubernetes may have other kinds, which the webhook must let through


class Selecting(Lenient):
    selectors: tuple[_Selector, ...] = ()


class _Capacity(Lenient):
    requests: dict[str, Any] = Field(default_factory=dict)


class SubRequest(Selecting):
    name: str = Field(default="", max_length=_LONGEST_NAME)
    device_class_name: str = ""
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Field(strict=True), UNQUOTED] = 1
    capacity: _Capacity | None = None

    @property
    def amounts(self) -> dict[str, Any]:
        return self.capacity.requests if self.capacity else {}


class _Request(SubRequest):
    """v1beta1 has the fields of `exactly` on the request itself."""

    name: str = Field(max_length=_LONGEST_NAME)
    exactly: SubRequest | None = None
    first_available: tuple[SubRequest, ...] = Field(default=(), max_length=_MOST_SUBREQUESTS)


class _Config(DeviceConfig):
    requests: tuple[str, ...] = Field(default=(), max_length=_MOST_ENTRIES)


class DeviceClaim(Lenient):
    requests: tuple[_Request, ...] = Field(default=(), max_length=_MOST_ENTRIES)
    constraints: tuple[dict[str, Any], ...] = ()
    config: tuple[_Config, ...] = Field(default=(), max_length=_MOST_ENTRIES)

    def subrequests(self) -> Iterator[tuple[str, str, SubRequest]]:
        """The name, the path and the content of each request and subrequest."""
        for index, request in enumerate(self.requests):
            path = f"requests[{index}]"
            for number, subrequest in enumerate(request.first_available):
                yield f"{request.name}/{subrequest.name}", f"{path}.firstAvailable[{number}]", subrequest
            if not request.first_available:
                yield request.name, f"{path}.exactly" if request.exactly else path, request.exactly or request


class AnyClaimSpec(Lenient):
    devices: DeviceClaim | None = None
    parameters_ref: dict[str, Any] | None = None
