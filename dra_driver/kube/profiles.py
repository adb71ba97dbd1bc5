"""Reading a WorkloadProfile."""

from dra_driver.kube.api import OWN_API, Api, namespaced
from dra_driver.model.api.profile import ProfileSpec, parse_profile


def find_profile(api: Api, namespace: str, name: str) -> ProfileSpec | None:
    """Raises DriverError."""
    found = api.find(namespaced(OWN_API, namespace, "workloadprofiles", name))
    return parse_profile(name, found["spec"]) if found else None
