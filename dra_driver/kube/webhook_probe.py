"""Finding out, by a dry run, whether the API server gets answers from the driver's webhook."""

from dra_driver.kube.api import RESOURCE_API, Api, ApiError, namespaced
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.model.common.objects import Object
from dra_driver.planning.webhooks.claim_review import QUOTA_CHECKED

_FAILED = "failed calling webhook"


def why_webhook_fails(api: Api, namespace: str, driver: str = DEFAULT_DRIVER) -> str | None:
    """Empty if it answers, and None if the cluster has none. Raises ApiError if the user may not try.

    The claim must first get past a webhook that fails closed. Only a refusal shows one that fails open.
    """
    bad: Object = {"opaque": {"driver": driver, "parameters": {"kind": "probe"}}}
    metadata = {"generateName": "probe-", "annotations": {QUOTA_CHECKED: ""}}
    probe = {"metadata": metadata, "spec": {"devices": {"config": [bad]}}}
    try:
        api.request("POST", namespaced(RESOURCE_API, namespace, "resourceclaims"), probe, {"dryRun": "All"})
    except ApiError as error:
        if "denied the request" in str(error):
            return ""
        if _FAILED not in str(error):
            raise
        return str(error)[str(error).index(_FAILED) :]
    return None
