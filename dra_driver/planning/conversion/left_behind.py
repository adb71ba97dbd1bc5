"""What still asks for GPUs, or limits them, in the old way once an object's pods have been converted."""

import re
from collections.abc import Container, Iterator

from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem
from dra_driver.model.common.names import EXTENDED_RESOURCE, GPU_CLASS, SHARE_CLASS, TRANSLATE_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.quota import counted_resource
from dra_driver.planning.translation.misplaced import is_gpu_annotation
from dra_driver.planning.translation.pod_templates import Location, is_of_pods, parts_outside, pods_in

_OF_AMOUNTS = ("limits", "requests", "resources")
_OF_LABELS = ("labels", "matchLabels", "nodeSelector", "selector")
# In a manifest that is held as text, such as Argo's podSpecPatch. It may be a template.
_IN_TEXT = re.compile(r"""(?<![\w./-])((?:[\w.-]{1,253}/)?[\w.-]{1,63})\\?["']? ?: *\\?["']?(?:0\.|[1-9{$])""")
_LIMITS = {
    "ResourceQuota": (
        "cannot count claims, so the webhook refuses converted workloads here; set a quota on each DeviceClass that "
        f"they may use, such as {GPU_CLASS}.deviceclass.resource.k8s.io/devices and the same for {SHARE_CLASS}"
    ),
    "LimitRange": (
        "does not bound claims, and its default would give converted containers that resource again; remove it, "
        "or leave the workloads to the webhook, which keeps its max"
    ),
}


def requests_left(
    manifest: Object, pods: Container[Location], settings: TranslationSettings, why: str
) -> Iterator[Problem]:
    """Outside `pods`. `why` says what keeps claims out of the object."""
    # Kubernetes' own kinds pass no annotation on to a pod, but one with containers may be a misspelt Pod.
    is_custom = "." in manifest["apiVersion"].removesuffix(".k8s.io/v1").rpartition("/")[0]
    passes_annotations = not pods and (is_custom or bool(pods_in(manifest | {"kind": "Pod"})))
    for location, part in parts_outside(manifest, pods):
        parent = location[-1] if location else ""
        if parent == "annotations":
            is_of_a_pod = passes_annotations or is_of_pods(location)
            found = {key: key for key in part if is_of_a_pod and is_gpu_annotation(key)}
        else:
            found = {} if parent in _OF_LABELS else dict(_resources_in(part, parent in _OF_AMOUNTS, settings))
        is_plain = set(found.values()) == {EXTENDED_RESOURCE}
        remedy = f"label the namespace {TRANSLATE_LABEL}=true" + ", with translate.dialects.plain on" * is_plain
        for key in found:
            message = f"is left as it is, since {why}; use the webhook for its pods: {remedy}"
            yield Problem(field_path([*location, key]), message, warning=True)


def limits_left(manifest: Object, settings: TranslationSettings) -> Iterator[Problem]:
    """Of a ResourceQuota or a LimitRange."""
    for location, part in parts_outside(manifest, ()):
        for key in part if location[:1] == ("spec",) else ():
            resource = re.sub(r"^(requests|limits)\.", "", key)
            is_of_a_class = "deviceclass.resource." in resource
            is_counted = manifest["kind"] == "ResourceQuota" and counted_resource(key, settings.resource_names)
            is_of_gpus = settings.is_of_gpus(resource) or resource.endswith("/memory-quota")
            if is_of_gpus and not (is_of_a_class or is_counted):
                yield Problem(field_path([*location, key]), _LIMITS[manifest["kind"]], warning=True)


def queue_quotas_left(manifest: Object, settings: TranslationSettings) -> Iterator[Problem]:
    """Of one of Kueue's objects."""
    for location, part in parts_outside(manifest, ()):
        for key, name in _resources_in(part, False, settings) if "nominalQuota" in part else ():
            message = f"counts claims only if Kueue's deviceClassMappings map their DeviceClass to {name}"
            yield Problem(field_path([*location, key]), message, warning=True)


def _resources_in(part: Object, has_amounts: bool, settings: TranslationSettings) -> Iterator[tuple[str, str]]:
    """Each key that asks for a GPU resource, with that resource."""
    for key, value in part.items():
        if isinstance(value, dict | list | bool) or value in (None, 0, "0"):
            continue
        if settings.is_of_gpus(key) if has_amounts else settings.is_read(key):
            yield key, key
        elif isinstance(value, str) and key != "key":  # a key is that of a taint or a label
            yield from [(key, value)] * settings.is_read(value)
            named = _IN_TEXT.findall(value)
            yield from ((key, name) for name in named if settings.is_read(name) or is_gpu_annotation(name))
