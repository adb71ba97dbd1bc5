"""Where the API server serves DeviceTaintRules."""

from http import HTTPStatus

from dra_driver.kube.api import Api, ApiError

_RESOURCE = "devicetaintrules"
# Of Kubernetes 1.37, of 1.36, and of 1.34 and 1.35.
_APIS = tuple(f"/apis/resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1alpha3"))

TAINT_RULE_PATHS = tuple(f"{api}/{_RESOURCE}" for api in _APIS)


def taint_rule_path(api: Api) -> str | None:
    """None if no version is served. By discovery, since a user who may not list them gets a 403 either way."""
    for group_version in _APIS:
        try:
            resources = api.get(group_version)["resources"]
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            continue
        if any(each["name"] == _RESOURCE for each in resources):
            return f"{group_version}/{_RESOURCE}"
    return None
