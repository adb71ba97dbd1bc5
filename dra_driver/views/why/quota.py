"""What a namespace's ResourceQuotas leave for claims."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import stored_amount
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.views.why.answer import Answer

_CLAIMS = "count/resourceclaims.resource.k8s.io"


def of_quotas(quotas: Iterable[Object], requests: Sequence[DeviceRequest]) -> tuple[Answer, DeviceRequest] | None:
    """If one forbids the claims that would have to be made for `requests`, with the request to blame."""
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
        for resource, hard in quota["spec"].get("hard", {}).items():
            used = stored_amount(quota.get("status", {}).get("used", {}).get(resource, 0))
            most = stored_amount(hard)
            if asked[resource] and asked[resource] + used > most:
                summary = f"ResourceQuota {quota['metadata']['name']} forbids its claim"
                detail = f"{resource}: it needs {asked[resource]}, and {used} of {most} are used"
                remedy = "end another workload in the namespace, or have the quota raised"
                charged = (it for it in requests if resource.startswith(f"{it.alternatives[0].device_class}."))
                return Answer("Quota", summary, (detail,), remedy), next(charged, requests[0])
    return None
