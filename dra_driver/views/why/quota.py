"""What a namespace's ResourceQuotas leave for claims."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import stored_amount
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM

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
        for each in request.alternatives:
            # The webhook moves the scheduler's claim to the general class if that has a quota.
            for name in (each.device_class, GPU_CLASS) if each.device_class == EXTENDED_CLASS else (each.device_class,):
                resource = f"{name}.deviceclass.resource.k8s.io/devices"
                largest[resource] = max(largest[resource], each.count or MAX_DEVICES_IN_CLAIM)
        asked += largest
    for quota in quotas:
        used = quota.get("status", {}).get("used", {})
        for resource, hard in quota["spec"].get("hard", {}).items():
            amounts = (stored_amount(amount) for amount in (used.get(resource, 0), hard))
            found = Excess(quota["metadata"]["name"], resource, asked[resource], *amounts)
            if found.asked and found.asked + found.used > found.most:
                return found
    return None
