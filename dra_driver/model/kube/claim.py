"""A ResourceClaim, as far as the driver reads it."""

import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from dra_driver.model.common.decoding import Lenient, decode
from dra_driver.model.common.errors import DriverError, errors_under, quote
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import parse_quantity, stored_amount
from dra_driver.model.kube.request import DeviceRequest, requests_of

EXTENDED = "(extended resources)"
"""Stands for the claim that the scheduler makes for a pod that asks for nvidia.com/gpu."""
_NO_LABELS: Mapping[str, str] = MappingProxyType({})


class Opaque(Lenient):
    driver: str
    parameters: Any = None


class DeviceConfig(Lenient):
    source: str = "FromClaim"
    requests: tuple[str, ...] = ()
    opaque: Opaque | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """One device that the scheduler chose."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: Annotated[str | None, Field(alias="shareID")] = None
    consumed_capacity: Mapping[str, Annotated[int, Field(ge=0), BeforeValidator(parse_quantity)]] | None = None
    """Only of a device that several claims can have."""
    device_class: str = ""
    """From the claim's spec."""
    repeat: int = 0
    """How often the claim has had this device before: the scheduler may choose a shared one for several requests."""

    @classmethod
    def of(cls, result: Object) -> "Result":
        """Texts and amounts that recur are shared, since the controller holds every claim."""
        consumed = result.get("consumedCapacity")
        return cls(
            sys.intern(result["request"]),
            sys.intern(result["driver"]),
            sys.intern(result["pool"]),
            sys.intern(result["device"]),
            bool(result.get("adminAccess")),
            result.get("shareID"),
            consumed and _amounts(tuple(consumed.items())),
        )

    @property
    def label(self) -> str:
        """Unique within its claim."""
        return label_of(self.device, self.repeat) + ("-admin" if self.admin_access else "")

    @property
    def parent_request(self) -> str:
        """The name by which containers know it: `gpu` for the subrequest `gpu/large`."""
        return self.request.partition("/")[0]


@lru_cache(maxsize=256)
def _amounts(quantities: tuple[tuple[str, str], ...]) -> Mapping[str, int]:
    return {name: stored_amount(quantity) for name, quantity in quantities}


def _with_bare_capacities(result: Any) -> Any:
    """`gpu.nvidia.com/memory` and `memory` are one capacity, and Kubernetes promises neither form."""
    consumed = result.get("consumedCapacity") if isinstance(result, dict) else None
    if not isinstance(consumed, dict):
        return result
    prefix = f"{result.get('driver')}/"
    return result | {"consumedCapacity": {name.removeprefix(prefix): amount for name, amount in consumed.items()}}


class _Devices(Lenient):
    results: tuple[Annotated[Result, BeforeValidator(_with_bare_capacities)], ...] = ()
    config: tuple[DeviceConfig, ...] = ()


@dataclass(frozen=True)
class ConfigEntry:
    path: str
    """Where the parameters stand in the claim, for error messages."""
    requests: tuple[str, ...]
    parameters: object


class Consumer(NamedTuple):
    resource: str
    name: str
    uid: str


class ResourceClaim(NamedTuple):
    uid: str
    namespace: str
    name: str
    requests: tuple[DeviceRequest, ...] = ()
    results: tuple[Result, ...] = ()
    """Those of every driver. Empty unless it is allocated."""
    reserved_for: tuple[Consumer, ...] = ()
    node_selector: Object | None = None
    """Where its devices can be used."""
    labels: Mapping[str, str] = _NO_LABELS
    is_terminating: bool = False
    is_abridged: bool = False
    """Some of what it requests has been left out, so it may seem to fit where it does not."""

    @classmethod
    def of(cls, claim: Object) -> "ResourceClaim":
        """Of a ResourceClaimTemplate, a claim with its name and requests."""
        metadata = claim["metadata"]
        spec = claim.get("spec", {})
        status = claim.get("status", {})
        return cls(
            metadata["uid"],
            metadata["namespace"],
            metadata["name"],
            requests_of(spec.get("spec", spec)),
            tuple(map(Result.of, results_of(claim))),
            tuple(Consumer(each["resource"], each["name"], each["uid"]) for each in status.get("reservedFor", ())),
            status.get("allocation", {}).get("nodeSelector"),
            metadata.get("labels", _NO_LABELS),
            "deletionTimestamp" in metadata,
        )

    def held(self, driver: str) -> list[Result]:
        """The results that keep other claims off that driver's devices."""
        return [each for each in self.results if each.driver == driver and not each.admin_access]


@dataclass(frozen=True)
class Claim:
    """What the node plugin prepares of an allocated ResourceClaim: its own driver's results, with their parameters."""

    uid: str
    namespace: str
    name: str
    results: tuple[Result, ...]
    configs: tuple[ConfigEntry, ...]
    """From the lowest precedence to the highest."""


def label_of(device: str, repeat: int) -> str:
    return f"{device}.{repeat}" if repeat else device


def is_uid(text: str) -> bool:
    """Whether `text` is safe in a file name and a CDI device name."""
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}", text))


def results_of(claim: Object) -> list[Object]:
    """Those of every driver, with bare names for its own capacities. Empty unless it is allocated."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [_with_bare_capacities(each) for each in results]


def parse_claim(claim: Object, driver: str) -> Claim:
    """Keeps only what is meant for `driver`."""
    metadata = claim["metadata"]
    if not is_uid(metadata["uid"]):
        raise DriverError(f"the claim's UID {quote(metadata['uid'])} is not one that Kubernetes makes")
    allocation = claim.get("status", {}).get("allocation")
    if not allocation:
        raise DriverError("the claim is not allocated; it can be prepared once the scheduler has allocated it")
    with errors_under("status.allocation.devices"):
        devices = decode(_Devices, allocation.get("devices", {}))
    by_precedence = sorted(enumerate(devices.config), key=lambda entry: entry[1].source != "FromClass")
    configs = tuple(
        ConfigEntry(_config_path(index, config, claim), config.requests, config.opaque.parameters)
        for index, config in by_precedence
        if config.opaque and config.opaque.driver == driver
    )
    classes = {
        it.name: it.device_class for request in requests_of(claim.get("spec", {})) for it in request.alternatives
    }
    seen = Counter[str]()
    results = []
    for result in (result for result in devices.results if result.driver == driver):
        results.append(replace(result, device_class=classes.get(result.request, ""), repeat=seen[result.label]))
        seen[result.label] += 1
    return Claim(metadata["uid"], metadata["namespace"], metadata["name"], tuple(results), configs)


def _config_path(index: int, config: DeviceConfig, claim: Object) -> str:
    """Points at the claim's spec, which its owner wrote, unless the config came from a class."""
    if config.source == "FromClaim" and config.opaque:
        for position, written in enumerate(claim.get("spec", {}).get("devices", {}).get("config", [])):
            if written.get("opaque", {}).get("parameters") == config.opaque.parameters:
                return f"spec.devices.config[{position}].opaque.parameters"
    origin = " (from the DeviceClass)" if config.source == "FromClass" else ""
    return f"status.allocation.devices.config[{index}]{origin}.opaque.parameters"


def claim_names(pod: Object) -> dict[str, str]:
    """By the name that the pod has for each."""
    status = pod.get("status", {})
    entries = [*pod["spec"].get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())]
    if extended := status.get("extendedResourceClaimStatus"):
        entries.append({"name": EXTENDED, **extended})
    return {entry["name"]: entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")}
