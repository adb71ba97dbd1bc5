"""A claim's request, in words and as JSON."""

from dra_driver.model.api.shares import MEMORY_CAPACITIES
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import format_bytes
from dra_driver.model.kube.request import ExactRequest
from dra_driver.views import text


def _size(request: ExactRequest) -> list[str]:
    compute = dict(request.capacity).get("compute")
    return [*([text.memory(request.memory_mib)] if request.memory_mib else []), *([f"{compute}%"] if compute else [])]


def brief(request: ExactRequest) -> str:
    """With no spaces, for a table."""
    what = ",".join(filter(None, (request.profile, *_size(request)))) or request.mode.lower()
    return what if request.count == 1 else f"{request.count or 'all'}x({what})"


def described(request: ExactRequest) -> str:
    noun = {"Whole": "whole GPU", "Share": "share", "MIG": f"{request.profile or 'MIG'} partition"}[request.mode]
    size = " and ".join(_size(request)).replace("%", "% of compute")
    several = f"a {noun}" if request.count == 1 else f"{request.count or 'all'} {noun}s"
    return several + (f" of {size}" if size else "")


def as_exactly(request: ExactRequest) -> Object:
    amounts = {name: format_bytes(it) if name in MEMORY_CAPACITIES else str(it) for name, it in request.capacity}
    fields = {
        "deviceClassName": request.device_class,
        "count": request.count if request.count != 1 else None,
        "allocationMode": None if request.count else "All",
        "selectors": [{"cel": {"expression": each}} for each in request.selectors],
        "capacity": {"requests": amounts} if amounts else None,
        "tolerations": [each.as_json() for each in request.tolerations],
        "adminAccess": request.admin_access,
    }
    return {name: value for name, value in fields.items() if value}
