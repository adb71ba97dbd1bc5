"""The kinds, fields and types of Kubernetes' own objects, as the models of its Python client have them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from kubernetes import client

from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem, quote, suggest
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import exact_quantity

_KINDS_BY_VERSION = {
    "v1": "Binding ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod "
    "PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "CronJob Job",
    "policy/v1": "PodDisruptionBudget",
    "autoscaling/v1": "HorizontalPodAutoscaler",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "resource.k8s.io/v1": "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "networking.k8s.io/v1": "Ingress IngressClass NetworkPolicy",
    "scheduling.k8s.io/v1": "PriorityClass",
    "node.k8s.io/v1": "RuntimeClass",
    "storage.k8s.io/v1": "StorageClass",
}
_KINDS = {version: kinds.split() for version, kinds in _KINDS_BY_VERSION.items()}
_GROUPS = {version.rpartition("/")[0] for version in _KINDS} | {"extensions"}
_MODEL_NAMES = {"Event": "CoreV1Event", "ResourceClaim": "ResourceV1ResourceClaim"}
# The models have these as text, though a number will do.
_QUANTITIES = {
    "V1ResourceRequirements": "limits requests",
    "V1VolumeResourceRequirements": "limits requests",
    "V1CapacityRequirements": "requests",
    "V1LimitRangeItem": "default defaultRequest max maxLimitRequestRatio min",
    "V1ResourceQuotaSpec": "hard",
    "V1PodSpec": "overhead",
    "V1PersistentVolumeSpec": "capacity",
    "V1EmptyDirVolumeSource": "sizeLimit",
    "V1ResourceFieldSelector": "divisor",
    "V1Counter": "value",
    "V1DeviceCapacity": "value",
    "V1CapacityRequestPolicy": "default validValues",
    "V1CapacityRequestPolicyRange": "max min step",
    "V2MetricTarget": "averageValue value",
}
# Those of pods, workloads and claims that the models have, and Kubernetes 1.34 has not.
NEWER_FIELDS = {
    "V1PodSpec": "evictionResponders schedulingGroup",
    "V1JobSpec": "scheduling",
    "V1VolumeMount": "bindMountOptions",
    "V1GRPCAction": "mode",
    "V1HTTPGetAction": "protocol",
    "V1EmptyDirVolumeSource": "mode",
    "V1PodCertificateProjection": "user userAnnotations",
    **dict.fromkeys(("V1ExactDeviceRequest", "V1DeviceSubRequest"), "derivedAttributes"),
    **{f"V1{name}VolumeSource": "defaultUser" for name in ("ConfigMap", "DownwardAPI", "Projected", "Secret")},
    **dict.fromkeys(("V1ClusterTrustBundleProjection", "V1ServiceAccountTokenProjection"), "user"),
    **dict.fromkeys(("V1DownwardAPIVolumeFile", "V1KeyToPath"), "user"),
}
_TEXT = ((str,), "text")
_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "str": _TEXT,
    "bytes": _TEXT,
    "datetime": _TEXT,
    "int": ((int,), "a whole number"),
    "float": ((int, float), "a number"),
    "bool": ((bool,), "true or false"),
    "IntOrString": ((int, str), "a whole number or text"),
}


def is_built_in(manifest: Object) -> bool:
    return manifest["kind"] in _KINDS.get(manifest["apiVersion"], ())


def check_version(manifest: Object) -> Iterator[Problem]:
    """Whether a cluster with no beta or alpha API turned on serves its kind in that version."""
    kind = manifest["kind"]
    version = manifest["apiVersion"]
    group = version.rpartition("/")[0]
    served = [each for each, kinds in _KINDS.items() if kind in kinds]
    if is_built_in(manifest) or group not in _GROUPS:
        return
    if served:
        remedy = ", as `dra-driver convert` does" if group == "resource.k8s.io" else ""
        yield Problem(
            "apiVersion", f"Kubernetes has no {kind} in {quote(version)} by default; use {served[-1]}{remedy}"
        )
    elif version in _KINDS and ("." not in group or "?" in suggest(kind, _KINDS[version])):
        yield Problem("kind", f"unknown kind {quote(kind)}; {suggest(kind, _KINDS[version])}")
    elif not group:
        yield Problem("apiVersion", f"{quote(version)} lacks its group; write it like apps/v1")


def check_fields(manifest: Object) -> Iterator[Problem]:
    """Of another kind than Kubernetes' own, only the metadata."""
    if not is_built_in(manifest):
        return _check(manifest.get("metadata"), "V1ObjectMeta", ("metadata",))
    prefix = manifest["apiVersion"].rpartition("/")[2].upper()
    model = _MODEL_NAMES.get(manifest["kind"], prefix + manifest["kind"])
    return _check({key: value for key, value in manifest.items() if key != "status"}, model, ())


@cache
def _fields_of(name: str) -> dict[str, str]:
    """The type of each, by its name in JSON."""
    model = getattr(client, name)
    fields = {}
    for attribute, kind in model.openapi_types.items():
        key = model.attribute_map[attribute]
        fields[key] = kind
        if key in _QUANTITIES.get(name, "").split():
            fields[key] = re.sub(r"str(?=\]|$)", "Quantity", kind)
        elif kind == "object" and "Strict" in str(getattr(model.model_fields.get(attribute), "annotation", "")):
            fields[key] = "IntOrString"
    return fields


def _check(value: Any, kind: str, location: tuple[str | int, ...]) -> Iterator[Problem]:
    if value is None or kind == "object":
        return
    if kind == "Quantity":
        yield from _check_quantity(value, location)
    elif kind in _SCALARS:
        if type(value) not in _SCALARS[kind][0]:
            yield _wrong_type(value, _SCALARS[kind][1], location)
    elif not isinstance(value, list if kind.startswith("List[") else dict):
        yield _wrong_type(value, "a list" if kind.startswith("List[") else "a mapping", location)
    elif kind.endswith("]"):
        inner = re.sub(r"^(List\[|Dict\[str, )|\]$", "", kind)
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            yield from _check(item, inner, (*location, key))
    else:
        yield from _check_object(value, kind, location)


def _check_object(value: Any, model: str, location: tuple[str | int, ...]) -> Iterator[Problem]:
    fields = _fields_of(model)
    for key, item in value.items():
        if key not in fields:
            yield Problem(field_path([*location, key]), f"unknown field; {suggest(key, fields)}")
            continue
        if key in NEWER_FIELDS.get(model, "").split():
            yield Problem(field_path([*location, key]), "is unknown to Kubernetes 1.34, which refuses it", warning=True)
        yield from _check(item, fields[key], (*location, key))


def _check_quantity(value: object, location: tuple[str | int, ...]) -> Iterator[Problem]:
    try:
        exact_quantity(value)
    except ValueError as error:
        yield Problem(field_path(location), str(error))


def _wrong_type(value: object, wanted: str, location: tuple[str | int, ...]) -> Problem:
    remedy = ""
    if wanted == "text" and isinstance(value, int | float):
        remedy = "; put it in quotes" + ", as YAML reads y, n, on and off as truths too" * isinstance(value, bool)
    elif (
        isinstance(value, str) and re.fullmatch(r"-?[0-9]+|true|false", value) and wanted[2:] not in ("list", "mapping")
    ):
        remedy = f"; write {value} without quotes"
    return Problem(field_path(location), f"must be {wanted}, not {quote(value)}{remedy}")
