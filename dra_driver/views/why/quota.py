"""What a namespace's ResourceQuotas leave for claims."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.views.requests import DeviceRequest, amount_of

_CLAIMS = "count/resourceclaims.resource.k8s.io"


class Excess(NamedTuple):
    quota: str
    resource: str
    asked: int
    used: int
    most: int


def excess(quotas: Iterable[Object], requests: Sequence[DeviceRequest]) -> Excess | None:
    """Of the claims that would have to be made for `requests`."""
    asked = Counter({_CLAIMS: len({request.claim for request in requests})})
    for request in requests:
        largest = Counter[str]()
        for ask in request.asks:
            # The webhook moves the scheduler's claim to the general class if that has a quota.
            for name in (ask.device_class, GPU_CLASS) if ask.device_class == EXTENDED_CLASS else (ask.device_class,):
                resource = f"{name}.deviceclass.resource.k8s.io/devices"
                largest[resource] = max(largest[resource], ask.count or MAX_DEVICES_IN_CLAIM)
        asked += largest
    for quota in quotas:
        used = quota.get("status", {}).get("used", {})
        for resource, hard in quota["spec"].get("hard", {}).items():
            found = Excess(
                quota["metadata"]["name"],
                resource,
                asked[resource],
                amount_of(used.get(resource, 0)),
                amount_of(hard),
            )
            if found.asked and found.asked + found.used > found.most:
                return found
    return None
