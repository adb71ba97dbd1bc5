"""Claims and classes for HAMi's DRA driver."""

import re
from collections.abc import Set

from dra_driver.model.common import names
from dra_driver.model.common.errors import Problem, refuse
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY
from dra_driver.planning.scheduling.device_classes import amounts_of, requests_in
from dra_driver.planning.translation.cel import Selectors

HAMI = "hami-core-gpu.project-hami.io"
"""Its driver, and its class."""

_TYPE = re.compile(r"""\.type\s*==\s*(["'])hami-gpu\1""")
_CORES = re.compile(r"""(capacity\[[^]]*\])\.cores\b""")


def selects_hami(holder: Object) -> bool:
    return HAMI in str(holder.get("selectors"))


def with_our_selectors(holder: Object, driver: str) -> Object:
    """Its attributes are NVIDIA's, but for the type."""
    if not selects_hami(holder):
        return holder
    selectors = []
    for index, selector in enumerate(holder["selectors"]):
        if not selector.get("cel"):
            refuse(f"selectors[{index}].cel", "is required")
        expression = _TYPE.sub(".?shareable.orValue(false)", selector["cel"]["expression"]).replace(HAMI, driver)
        if "hami-gpu" in expression:
            refuse(
                "selectors", 'tests for the type hami-gpu in a way that cannot be rewritten; write type == "hami-gpu"'
            )
        selectors.append({"cel": {"expression": _CORES.sub(r"\1.compute", expression)}})
    return holder | {"selectors": selectors}


def from_hami(devices: Object, classes: Set[str], driver: str, *, has_capacity: bool) -> tuple[Object, list[Problem]]:
    """`classes` are those that selected its devices."""
    requests = []
    shared = []
    warnings = []
    for index, request in enumerate(devices.get("requests") or ()):
        listed = request.get("firstAvailable")
        subrequests = listed or [request.get("exactly") or {}]
        ours = [
            _subrequest(subrequest, driver) if subrequest.get("deviceClassName") in classes else subrequest
            for subrequest in subrequests
        ]
        requests.append(request | ({"firstAvailable": ours} if listed else {"exactly": ours[0]}))
        if any(new is not old and "capacity" in new for new, old in zip(ours, subrequests, strict=True)):
            shared.append(request.get("name"))
            if not has_capacity:
                refuse(f"requests[{index}]", f"needs {CONSUMABLE_CAPACITY}; without it, ask by the pod's annotations")
            if any(subrequest.get("count", 1) != 1 for subrequest in subrequests):
                message = "before Kubernetes 1.36 its shares can fall on one GPU; write one request for each"
                warnings.append(Problem(f"requests[{index}]", message, warning=True))
    if not any(subrequest.get("deviceClassName") in classes for _, subrequest in requests_in({"devices": devices})):
        return devices, []
    changes = {"requests": requests}
    if constraints := devices.get("constraints"):
        changes["constraints"] = [{key: _renamed(it, driver) for key, it in each.items()} for each in constraints]
    elif len(shared) > 1:
        # On one GPU they would add up, and lose their separate limits.
        changes["constraints"] = [{"requests": shared, "distinctAttribute": f"{driver}/uuid"}]
    return devices | changes, warnings


def _renamed(value: object, driver: str) -> object:
    return value.replace(f"{HAMI}/", f"{driver}/") if isinstance(value, str) else value


def _subrequest(subrequest: Object, driver: str) -> Object:
    """HAMi gives a request all of each capacity that it does not name."""
    asked = amounts_of(subrequest)
    subrequest = with_our_selectors(subrequest, driver)
    is_own_class = subrequest["deviceClassName"] != HAMI
    if not asked:
        return subrequest if is_own_class else subrequest | {"deviceClassName": names.GPU_CLASS}
    amounts = {"compute" if name == "cores" else name: value for name, value in asked.items()}
    # A percentage of a partition is less than was meant.
    unpartitioned = {"cel": {"expression": f"{Selectors(driver).attributes}.type != 'mig'"}}
    return subrequest | {
        "deviceClassName": subrequest["deviceClassName"] if is_own_class else names.SHARE_CLASS,
        "capacity": {"requests": amounts | {"compute": amounts.get("compute", 100)}},
        "selectors": [*(subrequest.get("selectors") or ()), unpartitioned],
    }
