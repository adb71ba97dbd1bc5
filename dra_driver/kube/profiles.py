"""Reading a WorkloadProfile."""

from dra_driver.kube.api import OWN_API, Api, namespaced
from dra_driver.model.api.profile import ProfileSpec, parse_profile
from dra_driver.planning.resizing.cron_rules import at_time


def find_profile(api: Api, namespace: str, name: str) -> ProfileSpec | None:
    """With the sizes of the cron rule that holds now. Raises DriverError."""
    found = api.find(namespaced(OWN_API, namespace, "workloadprofiles", name))
    return at_time(parse_profile(name, found["spec"]), api.clock.now()) if found else None
