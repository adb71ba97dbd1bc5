"""What other components worked out from the resources that `convert` removes."""

from dra_driver.model.common.objects import Object
from dra_driver.planning.translation.pods import Translation


def with_tolerations(pod: Object, translation: Translation) -> Object:
    """Those that the admission plugin ExtendedResourceToleration adds, one for each resource."""
    given = pod["spec"].get("tolerations") or []
    if not (translation.claims and isinstance(given, list)):
        return pod
    taken = translation.reader.taken_resources
    resources = {name for container, names in taken.items() for name in names if str(container.written[name]) != "0"}
    tolerated = {
        each.get("key") or None
        for each in given
        if isinstance(each, dict)
        and each.get("operator") == "Exists"
        and each.get("effect") in (None, "", "NoSchedule")
    }
    missing = () if None in tolerated else sorted(resources - tolerated)
    added = [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in missing]
    return pod | {"spec": pod["spec"] | {"tolerations": [*given, *added]}} if added else pod


def with_ray_gpus(group: Object, translation: Translation) -> Object:
    """KubeRay counts the GPUs in the first container's limits. It refuses a group with amounts in both fields."""
    container = translation.reader.containers[0]
    count = sum(request.counts.get(container, 0) for request, _ in translation.claims.values())
    resources = group.get("resources")
    parameters = group.get("rayStartParams") or {}
    if not (count and isinstance(parameters, dict)):
        return group
    if resources and isinstance(resources, dict):
        has_gpus = any(name.lower().endswith("gpu") for name in resources)
        return group if has_gpus else group | {"resources": resources | {"GPU": str(count)}}
    return group | {"rayStartParams": {"num-gpus": str(count)} | parameters}
