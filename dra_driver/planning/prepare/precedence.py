"""Which of a claim's configs applies to each of its devices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dra_driver.model.api.parameters import DeviceType, Parameters, device_type_for, kind_of, parse_parameters
from dra_driver.model.api.share_config import ShareConfig, is_share_config, parse_share_config
from dra_driver.model.common.errors import InvalidError, Problem, errors_under
from dra_driver.model.common.names import MIG_CLASS
from dra_driver.model.hardware.gpu import names_a_partition
from dra_driver.model.kube.claim import Claim, ConfigEntry, Result


@dataclass(frozen=True)
class ConfigGroup:
    """The devices that one config won."""

    results: tuple[Result, ...]
    parameters: Parameters
    path: str


@dataclass(frozen=True)
class ChosenShareConfig:
    config: ShareConfig
    path: str


def share_configs(results: Sequence[Result], configs: Sequence[ConfigEntry]) -> dict[str, ChosenShareConfig]:
    """By label. They are chosen apart from the other kinds, and of them too the last that applies wins whole."""
    chosen: dict[str, ChosenShareConfig] = {}
    for entry in (entry for entry in configs if is_share_config(entry.parameters)):
        with errors_under(entry.path):
            config = ChosenShareConfig(parse_share_config(entry.parameters), entry.path)
        chosen |= {result.label: config for result in results if not entry.requests or _names(entry, result)}
    return chosen


def _names(config: ConfigEntry, result: Result) -> bool:
    return result.request in config.requests or result.parent_request in config.requests


def config_groups(claim: Claim) -> list[ConfigGroup]:
    """The last config that applies wins whole; nothing merges. All must decode, but only winners must be valid."""
    configs = [config for config in claim.configs if not is_share_config(config.parameters)]
    parsed = [_parse(config) for config in configs]
    _raise(each for each in parsed if isinstance(each, InvalidError) and any(p.malformed for p in each.problems))
    won: dict[int | None, list[Result]] = {}
    for result in claim.results:
        if not result.admin_access:  # such a device is never configured
            won.setdefault(_winner(result, configs), []).append(result)
    groups = []
    invalid = []
    for index, members in won.items():
        parameters, path = (Parameters(), "") if index is None else (parsed[index], configs[index].path)
        if isinstance(parameters, InvalidError):
            invalid.append(parameters)
        else:
            groups.append(ConfigGroup(tuple(members), parameters, path))
    _raise(invalid)
    return groups


def _parse(config: ConfigEntry) -> Parameters | InvalidError:
    try:
        return parse_parameters(config.parameters)
    except InvalidError as error:
        return error.under(config.path)


def _raise(errors: Iterable[InvalidError]) -> None:
    """All of them as one, if there are any."""
    if problems := [problem for error in errors for problem in error.problems]:
        raise InvalidError(problems)


def _winner(result: Result, configs: Sequence[ConfigEntry]) -> int | None:
    device_type: DeviceType = "mig" if names_a_partition(result.device) else "gpu"
    # Whoever asks for a share cannot know that it will be a share of a partition.
    any_kind = device_type == "mig" and bool(result.consumed_capacity) and result.device_class != MIG_CLASS
    for index in reversed(range(len(configs))):
        config = configs[index]
        kind = kind_of(config.parameters)
        fits = any_kind or device_type_for(kind) == device_type
        named = _names(config, result)
        if named and not fits:
            raise InvalidError([kind_mismatch(kind, result.request, device_type).under(config.path)])
        if named or (fits and not config.requests):
            return index
    return None


def kind_mismatch(kind: str, request: str, device_type: DeviceType) -> Problem:
    device, right = ("a whole GPU", "GpuConfig") if device_type == "gpu" else ("a MIG partition", "MigDeviceConfig")
    return Problem("kind", f"{kind} does not apply to request {request}, which is for {device}; use {right}")
