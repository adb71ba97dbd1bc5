"""Claims of resource.k8s.io's earlier versions, as v1 has them."""

from collections.abc import Callable

from dra_driver.model.common import names
from dra_driver.model.common.errors import Problem, errors_under, quote, refuse
from dra_driver.model.common.objects import Object
from dra_driver.planning.conversion.old_parameters import GROUP, ConvertedParameters, chooses, convert_parameters

_OF_THE_REQUEST = ("name", "firstAvailable", "exactly")
_CLASSIC = ("resourceClassName", "parametersRef", "allocationMode")


def from_classic(spec: Object, find: Callable[[str, str], Object | None], driver: str) -> tuple[Object, list[Problem]]:
    """Of v1alpha2, where a claim had a class and parameters but no requests. `find` gives those by kind and name."""
    if spec["resourceClassName"] != names.GPU_CLASS:
        refuse("resourceClassName", f"only claims of the class {names.GPU_CLASS} can be upgraded")
    parameters: Object = {"kind": "GpuClaimParameters"}
    if reference := spec.get("parametersRef"):
        kind = str(reference.get("kind"))
        name = str(reference.get("name"))
        parameters = find(kind, name) or {}
        if reference.get("apiGroup") != GROUP or not parameters:
            refuse(
                "parametersRef", f"the input has no {quote(kind)} of {GROUP} called {quote(name)}; give its file too"
            )
    with errors_under("parametersRef"):
        converted = convert_parameters(parameters, driver)
    rest = {key: value for key, value in spec.items() if key not in _CLASSIC}
    return rest | spec_of(converted, driver), [warning.under("parametersRef") for warning in converted.warnings]


def spec_of(converted: ConvertedParameters, driver: str) -> Object:
    request = {"name": "gpu", "exactly": _with_selection({"deviceClassName": converted.device_class}, converted)}
    config = [{"opaque": {"driver": driver, "parameters": converted.parameters}}]
    return {"devices": {"requests": [request]} | ({"config": config} if converted.parameters else {})}


def with_exactly(request: Object) -> Object:
    """Up to v1beta1 these fields stood on the request itself."""
    if "deviceClassName" not in request:
        return request
    kept = {key: value for key, value in request.items() if key in _OF_THE_REQUEST}
    return kept | {"exactly": {key: value for key, value in request.items() if key not in kept}}


def with_parameters_converted(devices: Object, driver: str) -> tuple[Object, list[Problem]]:
    """Old parameters that were pasted into a config: what they chose goes to the requests that it covers."""
    requests = list(devices.get("requests") or ())
    configs = []
    warnings = list[Problem]()
    for index, config in enumerate(devices.get("config") or ()):
        opaque = config.get("opaque") or {}
        path = f"config[{index}].opaque.parameters"
        old = opaque.get("parameters") or {}
        if not (opaque.get("driver") == driver and chooses(old)):
            configs.append(config)
            continue
        with errors_under(path):
            converted = convert_parameters(old, driver)
        warnings += (warning.under(path) for warning in converted.warnings)
        for number, request in enumerate(requests):
            if request.get("name") in (config.get("requests") or [request.get("name")]):
                if not request.get("exactly"):
                    refuse(path, "chooses devices, which cannot be added to a request with firstAvailable")
                requests[number] = request | {"exactly": _with_selection(request["exactly"], converted)}
        if converted.parameters:
            configs.append(config | {"opaque": opaque | {"parameters": converted.parameters}})
    if configs == (devices.get("config") or []):
        return devices, []
    changed = devices | {"requests": requests, "config": configs}
    return {key: value for key, value in changed.items() if value or key != "config"}, warnings


def _with_selection(exactly: Object, converted: ConvertedParameters) -> Object:
    """The request with the count and selectors of the old parameters. Their class served both GPUs and partitions."""
    changes: Object = {"count": converted.count} if converted.count else {}
    if exactly.get("deviceClassName") == names.GPU_CLASS:
        changes["deviceClassName"] = converted.device_class
    if converted.selectors:
        changes["selectors"] = [*(exactly.get("selectors") or ()), *converted.selectors]
    return exactly | changes


def without_source(entry: Object) -> Object:
    """Of a pod's resourceClaims, as they were before 1.31."""
    source = entry.get("source")
    if not isinstance(source, dict):
        return entry
    return {key: value for key, value in entry.items() if key != "source"} | source
