"""The API server's own rules for metadata, pods and claims. The objects' fields have their right types already."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem, quote, suggest
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import stored_quantity
from dra_driver.planning.scheduling.selectors import why_invalid
from dra_driver.planning.translation.pod_templates import labels_of, pods_in

_WORD = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}(/|$)){_WORD}(\.{_WORD})*"
_VALUE = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_FORMS = {
    "word": (rf"(?=.{{1,63}}$){_WORD}", "at most 63 lower-case letters, digits and -"),
    "name": (_DOMAIN, "at most 253 lower-case letters, digits, - and ."),
    "key": (rf"({_DOMAIN}/)?{_VALUE}", "at most 63 letters, digits, -, _ and ., after an optional domain and /"),
    "value": (rf"({_VALUE})?", "at most 63 letters, digits, -, _ and ."),
}
_NAME_FORMS = {"Namespace": "word", "Service": "word"}
_FREELY_NAMED = ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "Event", "CertificateSigningRequest")
_WITH_SELECTOR = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
_RESTART_POLICIES = {
    **dict.fromkeys((*_WITH_SELECTOR, "ReplicationController"), ("Always",)),
    **dict.fromkeys(("Job", "CronJob"), ("Never", "OnFailure")),
    **dict.fromkeys(("Pod", "PodTemplate"), ("Always", "Never", "OnFailure")),
}
_STANDARD_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.*")
_STANDARD_QUOTA = re.compile(
    rf"((requests|limits)\.)?({_STANDARD_RESOURCE.pattern})|requests\.storage|services(\.(nodeports|loadbalancers))?"
    r"|pods|resourcequotas|replicationcontrollers|secrets|configmaps|persistentvolumeclaims"
)


def check_rules(manifest: Object, *, is_built_in: bool) -> Iterator[Problem]:
    """`manifest` has no nulls."""
    kind = manifest["kind"]
    metadata = manifest.get("metadata", {})
    spec = manifest.get("spec", {})
    form = None if kind in _FREELY_NAMED or kind == "IPAddress" else _NAME_FORMS.get(kind, "name")
    if prefix := metadata.get("generateName"):
        yield from _check_form("metadata.generateName", re.sub("-$", "a", prefix), form)
    if not prefix or metadata.get("name"):
        yield from _check_form("metadata.name", metadata.get("name"), form)
    if metadata.get("namespace"):
        yield from _check_form("metadata.namespace", metadata["namespace"], "word")
    yield from _check_metadata(metadata)
    if not is_built_in:
        return
    if kind in _RESTART_POLICIES:
        yield from _check_workload(manifest)
    elif kind == "ResourceQuota":
        yield from _check_quota(spec.get("hard", {}))
    elif kind == "DeviceClass":
        yield from _under("spec", _check_selectors(spec))
    elif kind in ("ResourceClaim", "ResourceClaimTemplate"):
        path, claim = ("spec", spec) if kind == "ResourceClaim" else ("spec.spec", spec.get("spec", {}))
        yield from _under(f"{path}.devices", _check_devices(claim.get("devices", {})))


def _under(path: str, problems: Iterator[Problem]) -> Iterator[Problem]:
    return (problem.under(path) for problem in problems)


def _check_form(path: str, text: str | None, form: str | None) -> Iterator[Problem]:
    if not text and form != "value":
        yield Problem(path, "is required")
    elif form and not re.fullmatch(_FORMS[form][0], text or ""):
        yield Problem(path, f"{quote(text)} must be {_FORMS[form][1]}, with a letter or digit at each end")


def _check_names(path: str, entries: Sequence[Object]) -> Iterator[Problem]:
    for index, entry in enumerate(entries):
        yield from _check_form(f"{path}[{index}].name", entry.get("name"), "word")
    for name, count in Counter(entry.get("name") for entry in entries).items():
        if name and count > 1:
            yield Problem(path, f"has the name {quote(name)} twice")


def _check_one_of(path: str, entry: Object, *fields: str) -> Iterator[Problem]:
    if sum(bool(entry.get(field)) for field in fields) != 1:
        yield Problem(path, f"must have exactly one of {' and '.join(fields)}")


def _check_among(path: str, name: object, names: Sequence[str], what: str) -> Iterator[Problem]:
    if name not in names:
        yield Problem(path, f"there is no {what} {quote(name)}" + (f"; {suggest(name, names)}" if names else ""))


def _check_metadata(metadata: Object) -> Iterator[Problem]:
    yield from _check_labels(["metadata", "labels"], metadata.get("labels", {}))
    for key in metadata.get("annotations", ()):
        yield from _check_form(field_path(["metadata", "annotations", key]), key.lower(), "key")


def _check_labels(location: list[str], labels: Object) -> Iterator[Problem]:
    for key, value in labels.items():
        yield from _check_form(field_path([*location, key]), key, "key")
        yield from _check_form(field_path([*location, key]), value, "value")


def _check_workload(manifest: Object) -> Iterator[Problem]:
    kind = manifest["kind"]
    pods = pods_in(manifest)
    if manifest.get("spec", {}).get("replicas", 0) < 0:
        yield Problem("spec.replicas", "must be at least 0")
    if not pods:
        yield Problem("spec", "must have a pod with containers")
    claimed = [each.get("metadata", {}) for each in manifest.get("spec", {}).get("volumeClaimTemplates", ())]
    for location, pod in pods.items():
        path = field_path(location)
        yield from _under(path, _check_pod(pod["spec"], _RESTART_POLICIES[kind], claimed))
        if location:
            yield from _under(path, _check_metadata(pod.get("metadata", {})))
        selector = manifest.get("spec", {}).get("selector", {})
        if kind in _WITH_SELECTOR and not any(selector.values()):
            yield Problem("spec.selector", "is required")
        elif kind in _WITH_SELECTOR and not selector.get("matchLabels", {}).items() <= labels_of(pod).items():
            yield Problem("spec.selector", "does not match the labels of spec.template")


def _check_pod(spec: Object, restart_policies: Sequence[str], claimed: Sequence[Object]) -> Iterator[Problem]:
    if (spec.get("restartPolicy") or "Always") not in restart_policies:
        yield Problem("spec.restartPolicy", f"must be {' or '.join(restart_policies)}")
    yield from _check_labels(["spec", "nodeSelector"], spec.get("nodeSelector", {}))
    entries = spec.get("resourceClaims", [])
    yield from _check_names("spec.resourceClaims", entries)
    for index, entry in enumerate(entries):
        sources = ("resourceClaimName", "resourceClaimTemplateName")
        yield from _check_one_of(f"spec.resourceClaims[{index}]", entry, *sources)
        for source in filter(entry.get, sources):
            yield from _check_form(f"spec.resourceClaims[{index}].{source}", entry[source], "name")
    claims = [entry.get("name", "") for entry in entries]
    yield from _check_names("spec.volumes", spec.get("volumes", []))
    volumes = [each.get("name", "") for each in (*spec.get("volumes", ()), *claimed)]
    for key in ("containers", "initContainers"):
        yield from _check_names(f"spec.{key}", spec.get(key, []))
        for index, container in enumerate(spec.get(key, ())):
            yield from _under(f"spec.{key}[{index}]", _check_container(container, claims, volumes))
    names = [{each.get("name") for each in spec.get(key, ())} for key in ("containers", "initContainers")]
    for name in sorted(filter(None, names[0] & names[1])):
        yield Problem("spec.initContainers", f"has the name {quote(name)}, which a container has too")


def _check_container(container: Object, claims: Sequence[str], volumes: Sequence[str]) -> Iterator[Problem]:
    yield from _check_form("image", container.get("image"), None)
    if policy := container.get("imagePullPolicy"):
        yield from _check_among("imagePullPolicy", policy, ("Always", "IfNotPresent", "Never"), "policy")
    for index, mount in enumerate(container.get("volumeMounts", ())):
        yield from _check_among(f"volumeMounts[{index}].name", mount.get("name"), volumes, "volume")
        yield from _check_form(f"volumeMounts[{index}].mountPath", mount.get("mountPath"), None)
    for index, variable in enumerate(container.get("env", ())):
        yield from _check_form(f"env[{index}].name", variable.get("name"), None)
    resources = container.get("resources", {})
    for index, use in enumerate(resources.get("claims", ())):
        yield from _check_among(f"resources.claims[{index}]", use.get("name"), claims, "entry of spec.resourceClaims")
        if use in resources["claims"][:index]:
            yield Problem(f"resources.claims[{index}]", "is there twice")
    limits = resources.get("limits", {})
    for part in ("limits", "requests"):
        for name, value in resources.get(part, {}).items():
            path = field_path(["resources", part, name])
            yield from _under(path, _check_amount(name, value, limits.get(name)))


def _check_amount(resource: str, value: object, limit: object) -> Iterator[Problem]:
    amount = stored_quantity(str(value))
    is_extended = "/" in resource and "kubernetes.io/" not in resource
    if "/" not in resource and not _STANDARD_RESOURCE.fullmatch(resource):
        yield Problem("", "is no resource of Kubernetes; an extended one has a domain, as nvidia.com/gpu has")
    elif amount < 0 or (is_extended and amount.denominator != 1):
        yield Problem("", f"must be {'a whole number, and ' * is_extended}at least 0, not {quote(value)}")
    elif is_extended and (limit is None or amount != stored_quantity(str(limit))):
        yield Problem("", "needs a limit of the same amount, as each extended resource does")
    elif limit is not None and amount > stored_quantity(str(limit)):
        yield Problem("", f"must be at most its limit, {quote(limit)}")


def _check_quota(hard: Object) -> Iterator[Problem]:
    for name, value in hard.items():
        path = field_path(["spec", "hard", name])
        if "/" not in name and not _STANDARD_QUOTA.fullmatch(name):
            yield Problem(path, "is no resource of Kubernetes; an extended one is written like requests.nvidia.com/gpu")
        elif stored_quantity(str(value)) < 0:
            yield Problem(path, f"must be at least 0, not {quote(value)}")


def _check_devices(devices: Object) -> Iterator[Problem]:
    requests = devices.get("requests", [])
    yield from _check_names("requests", requests)
    names = [request.get("name", "") for request in requests]
    for index, request in enumerate(requests):
        path = f"requests[{index}]"
        listed = request.get("firstAvailable", [])
        yield from _check_one_of(path, request, "exactly", "firstAvailable")
        yield from _check_names(f"{path}.firstAvailable", listed)
        names += (f"{request.get('name')}/{each.get('name')}" for each in listed)
        if request.get("exactly"):
            yield from _under(f"{path}.exactly", _check_request(request["exactly"]))
        for number, subrequest in enumerate(listed):
            yield from _under(f"{path}.firstAvailable[{number}]", _check_request(subrequest))
    for index, constraint in enumerate(devices.get("constraints", ())):
        path = f"constraints[{index}]"
        yield from _check_one_of(path, constraint, "matchAttribute", "distinctAttribute")
        if "/" not in constraint.get("matchAttribute", constraint.get("distinctAttribute", "/")):
            yield Problem(path, "the attribute needs its domain, as in gpu.nvidia.com/parentUUID")
        for number, name in enumerate(constraint.get("requests", ())):
            yield from _check_among(f"{path}.requests[{number}]", name, names, "request")
    for index, config in enumerate(devices.get("config", ())):
        if "opaque" in config:
            yield from _check_form(f"config[{index}].opaque.driver", config["opaque"].get("driver", "").lower(), "name")


def _check_request(request: Object) -> Iterator[Problem]:
    yield from _check_form("deviceClassName", request.get("deviceClassName"), "name")
    mode = request.get("allocationMode") or "ExactCount"
    if mode not in ("ExactCount", "All"):
        yield Problem("allocationMode", f"unknown value {quote(mode)}; {suggest(mode, ['ExactCount', 'All'])}")
    elif request.get("count", 0) < 0 or (mode == "All" and request.get("count")):
        yield Problem("count", "must be absent with allocationMode All" if mode == "All" else "must be at least 1")
    yield from _check_selectors(request)


def _check_selectors(holder: Object) -> Iterator[Problem]:
    for index, selector in enumerate(holder.get("selectors", ())):
        expression = selector.get("cel", {}).get("expression")
        why = why_invalid(expression) if expression else "is required"
        if why:
            yield Problem(f"selectors[{index}].cel.expression", why)
