"""An allocated ResourceClaim, as far as the driver reads it."""

import re
from dataclasses import dataclass
from typing import Any

from dra_driver.model.decoding import Lenient, decode
from dra_driver.model.errors import DriverError, quote


class Opaque(Lenient):
    driver: str
    parameters: Any = None


class DeviceConfig(Lenient):
    source: str = "FromClaim"
    requests: tuple[str, ...] = ()
    opaque: Opaque | None = None


class Result(Lenient):
    """One device that the scheduler chose."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False

    @property
    def parent_request(self) -> str:
        """The name by which containers know it: `gpu` for the subrequest `gpu/large`."""
        return self.request.partition("/")[0]


class _Devices(Lenient):
    results: tuple[Result, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


@dataclass(frozen=True)
class ConfigEntry:
    path: str
    """Where the parameters stand in the claim, for error messages."""
    requests: tuple[str, ...]
    parameters: object


@dataclass(frozen=True)
class Claim:
    uid: str
    namespace: str
    name: str
    results: tuple[Result, ...]
    configs: tuple[ConfigEntry, ...]
    """From the lowest precedence to the highest."""


def is_uid(text: str) -> bool:
    """Whether `text` is safe in a file name and a CDI device name."""
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}", text))


def parse_claim(claim: dict[str, Any], driver: str) -> Claim:
    """Keeps only what is meant for `driver`."""
    metadata = claim["metadata"]
    if not is_uid(metadata["uid"]):
        raise DriverError(f"the claim's UID {quote(metadata['uid'])} is not one that Kubernetes makes")
    allocation = claim.get("status", {}).get("allocation")
    if not allocation:
        raise DriverError("the claim is not allocated; it can be prepared once the scheduler has allocated it")
    devices = decode(_Devices, allocation.get("devices", {}))
    by_precedence = sorted(enumerate(devices.config), key=lambda entry: entry[1].source != "FromClass")
    configs = tuple(
        ConfigEntry(_config_path(index, config, claim), config.requests, config.opaque.parameters)
        for index, config in by_precedence
        if config.opaque and config.opaque.driver == driver
    )
    results = tuple(result for result in devices.results if result.driver == driver)
    return Claim(metadata["uid"], metadata["namespace"], metadata["name"], results, configs)


def _config_path(index: int, config: DeviceConfig, claim: dict[str, Any]) -> str:
    """Points at the claim's spec, which its owner wrote, unless the config came from a class."""
    if config.source == "FromClaim" and config.opaque:
        for position, written in enumerate(claim.get("spec", {}).get("devices", {}).get("config", [])):
            if written.get("opaque", {}).get("parameters") == config.opaque.parameters:
                return f"spec.devices.config[{position}].opaque.parameters"
    origin = " (from the DeviceClass)" if config.source == "FromClass" else ""
    return f"status.allocation.devices.config[{index}]{origin}.opaque.parameters"
