"""Claims and classes for HAMi's DRA driver."""

import re
from collections.abc import Set

from dra_driver.model.common import names
from dra_driver.model.common.errors import Problem
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY
from dra_driver.planning.translation.cel import Selectors
from dra_driver.planning.translation.reading import refuse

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
    for selector in holder["selectors"]:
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
        ways = request.get("firstAvailable") or [request.get("exactly") or {}]
        ours = [_way(way, driver) if way.get("deviceClassName") in classes else way for way in ways]
        requests.append(request | ({"firstAvailable": ours} if "firstAvailable" in request else {"exactly": ours[0]}))
        if any(new is not old and "capacity" in new for new, old in zip(ours, ways, strict=True)):
            shared.append(request.get("name"))
            if not has_capacity:
                refuse(f"requests[{index}]", f"needs {CONSUMABLE_CAPACITY}; without it, ask by the pod's annotations")
            if any(way.get("count", 1) != 1 for way in ways):
                message = "before Kubernetes 1.36 its shares can fall on one GPU; write one request for each"
                warnings.append(Problem(f"requests[{index}]", message, warning=True))
    if not any(way.get("deviceClassName") in classes for way in _ways(devices)):
        return devices, []
    changes = {"requests": requests}
    if constraints := devices.get("constraints"):
        changes["constraints"] = [{key: _renamed(it, driver) for key, it in each.items()} for each in constraints]
    elif len(shared) > 1:
        # On one GPU they would add up, and lose their separate limits.
        changes["constraints"] = [{"requests": shared, "distinctAttribute": f"{driver}/uuid"}]
    return devices | changes, warnings


def _ways(devices: Object) -> list[Object]:
    requests = devices.get("requests") or ()
    return [way for each in requests for way in each.get("firstAvailable") or [each.get("exactly") or {}]]


def _renamed(value: object, driver: str) -> object:
    return value.replace(f"{HAMI}/", f"{driver}/") if isinstance(value, str) else value


def _way(way: Object, driver: str) -> Object:
    """What it does not name, it takes all of."""
    asked = (way.get("capacity") or {}).get("requests") or {}
    way = with_our_selectors(way, driver)
    is_own_class = way["deviceClassName"] != HAMI
    if not asked:
        return way if is_own_class else way | {"deviceClassName": names.GPU_CLASS}
    amounts = {"compute" if name == "cores" else name: value for name, value in asked.items()}
    # A percentage of a partition is less than was meant.
    unpartitioned = {"cel": {"expression": f"{Selectors(driver).attributes}.type != 'mig'"}}
    return way | {
        "deviceClassName": way["deviceClassName"] if is_own_class else names.SHARE_CLASS,
        "capacity": {"requests": amounts | {"compute": amounts.get("compute", 100)}},
        "selectors": [*(way.get("selectors") or ()), unpartitioned],
    }
