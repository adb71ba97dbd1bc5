"""Claims of resource.k8s.io's earlier versions, as v1 has them."""

from collections.abc import Callable

from dra_driver.model.common import names
from dra_driver.model.common.errors import InvalidError, Problem, quote
from dra_driver.model.common.objects import Object
from dra_driver.planning.conversion.old_parameters import CHOOSING, GROUP, Lifted, is_old_parameters, lift
from dra_driver.planning.translation.reading import refuse

_OF_THE_REQUEST = ("name", "firstAvailable", "exactly")
_CLASSIC = ("resourceClassName", "parametersRef", "allocationMode")


def is_classic(spec: Object) -> bool:
    """Of v1alpha2, where a claim had a class and parameters but no requests."""
    return "resourceClassName" in spec


def from_classic(spec: Object, find: Callable[[str, str], Object | None], driver: str) -> tuple[Object, list[Problem]]:
    """`find` gives old parameters by kind and name."""
    if spec["resourceClassName"] != names.GPU_CLASS:
        refuse("resourceClassName", f"only claims of the class {names.GPU_CLASS} can be upgraded")
    parameters: Object = {"kind": "GpuClaimParameters"}
    if reference := spec.get("parametersRef"):
        kind = str(reference.get("kind"))
        name = str(reference.get("name"))
        if reference.get("apiGroup") != GROUP or not (parameters := find(kind, name) or {}):
            refuse(
                "parametersRef", f"the input has no {quote(kind)} of {GROUP} called {quote(name)}; give its file too"
            )
    try:
        lifted = lift(parameters, driver)
    except InvalidError as error:
        raise error.under("parametersRef") from None
    rest = {key: value for key, value in spec.items() if key not in _CLASSIC}
    return rest | spec_of(lifted, driver), [warning.under("parametersRef") for warning in lifted.warnings]


def spec_of(lifted: Lifted, driver: str) -> Object:
    request = {"name": "gpu", "exactly": _choosing({"deviceClassName": lifted.device_class}, lifted)}
    config = [{"opaque": {"driver": driver, "parameters": lifted.parameters}}]
    return {"devices": {"requests": [request]} | ({"config": config} if lifted.parameters else {})}


def with_exactly(request: Object) -> Object:
    """Up to v1beta1 these fields stood on the request itself."""
    if "deviceClassName" not in request:
        return request
    kept = {key: value for key, value in request.items() if key in _OF_THE_REQUEST}
    return kept | {"exactly": {key: value for key, value in request.items() if key not in kept}}


def with_parameters_lifted(devices: Object, driver: str) -> tuple[Object, list[Problem]]:
    """Old parameters that were pasted into a config: what they chose goes to the requests that it covers."""
    requests = list(devices.get("requests") or ())
    configs = []
    warnings = list[Problem]()
    for index, config in enumerate(devices.get("config") or ()):
        opaque = config.get("opaque") or {}
        path = f"config[{index}].opaque.parameters"
        old = opaque.get("parameters") or {}
        if not (is_old_parameters(old) and opaque.get("driver") == driver and set(CHOOSING) & _keys(old.get("spec"))):
            configs.append(config)
            continue
        try:
            lifted = lift(old, driver)
        except InvalidError as error:
            raise error.under(path) from None
        warnings += (warning.under(path) for warning in lifted.warnings)
        for number, request in enumerate(requests):
            if request.get("name") in (config.get("requests") or [request.get("name")]):
                if "exactly" not in request:
                    refuse(path, "chooses devices, which cannot be added to a request with firstAvailable")
                requests[number] = request | {"exactly": _choosing(request["exactly"], lifted)}
        if lifted.parameters:
            configs.append(config | {"opaque": opaque | {"parameters": lifted.parameters}})
    if configs == (devices.get("config") or []):
        return devices, []
    changed = devices | {"requests": requests, "config": configs}
    return {key: value for key, value in changed.items() if value or key != "config"}, warnings


def _keys(value: object) -> set[str]:
    return set(value) if isinstance(value, dict) else set()


def _choosing(exactly: Object, lifted: Lifted) -> Object:
    """One class once served GPUs and partitions."""
    changes: Object = {"count": lifted.count} if lifted.count else {}
    if exactly.get("deviceClassName") == names.GPU_CLASS:
        changes["deviceClassName"] = lifted.device_class
    if lifted.selectors:
        changes["selectors"] = [*(exactly.get("selectors") or ()), *lifted.selectors]
    return exactly | changes


def without_source(entry: Object) -> Object:
    """Of a pod's resourceClaims, as they were before 1.31."""
    if not isinstance(source := entry.get("source"), dict):
        return entry
    return {key: value for key, value in entry.items() if key != "source"} | source
