"""Reading a WorkloadProfile."""

from http import HTTPStatus

from dra_driver.kube.api import OWN_API, Api, ApiError, namespaced
from dra_driver.model.api.profile import ProfileSpec, parse_profile


def find_profile(api: Api, namespace: str, name: str) -> ProfileSpec | None:
    """Raises DriverError."""
    try:
        return parse_profile(name, api.get(namespaced(OWN_API, namespace, "workloadprofiles", name))["spec"])
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    return None
