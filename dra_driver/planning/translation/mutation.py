"""What the webhook does to a pod. The pod carries its templates, so that the controller can make them at any time."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from pydantic import Field

from dra_driver.model.common.decoding import Lenient, decode
from dra_driver.model.common.errors import MOST_PROBLEMS, InvalidError, Problem, refuse
from dra_driver.model.common.json_text import load_json
from dra_driver.model.common.names import API_GROUP, MEMORY_QUOTA, TRANSLATED_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.model.kube.pod import DEFAULT_SCHEDULER
from dra_driver.planning.translation import kueue
from dra_driver.planning.translation.claims import digest
from dra_driver.planning.translation.dialects import dialects_of, goes_with, switched_off
from dra_driver.planning.translation.dialects.asked_limits import asked_limits
from dra_driver.planning.translation.limit_ranges import Bound, added_in_admission, check_bounds, defaults_among
from dra_driver.planning.translation.pods import Translation, TranslationContext, translate, with_resources, without
from dra_driver.planning.translation.reader import PodReader, annotation_path

RECORD = f"translated.{API_GROUP}/record"

_TEMPLATE_PREFIX = "translated-gpu-"
_CONTAINERS = ("containers", "initContainers")


class _TranslationRecord(Lenient):
    """What was taken from the pod, and what it needs. Whoever made the pod may have written it."""

    resources: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By container."""
    scheduler: str | None = None
    main: str | None = None
    templates: dict[str, dict[str, Any]] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    zeros: tuple[str, ...] = ()
    """The resources that were set to 0, for a LimitRange."""
    limits: dict[str, str] | None = None
    """Those that its annotations and its profile named then. Only a change of one resizes it."""


def _template_name(spec: Object) -> str:
    return _TEMPLATE_PREFIX + digest(spec)


def is_template_name(name: str) -> bool:
    return name.startswith(_TEMPLATE_PREFIX)


def _record_of(pod: Object) -> _TranslationRecord | None:
    text = ((pod.get("metadata") or {}).get("annotations") or {}).get(RECORD)
    if text is None:
        return None
    try:
        return decode(_TranslationRecord, load_json(str(text).encode(errors="replace")))
    except (ValueError, InvalidError):
        refuse(
            annotation_path(RECORD), "is the driver's own, and has been changed; start from the pod's first manifest"
        )


def _own_entries(pod: Object) -> list[Object]:
    entries = pod["spec"].get("resourceClaims") or ()
    return [each for each in entries if is_template_name(str(each.get("resourceClaimTemplateName")))]


def templates_of(pod: Object) -> dict[str, Object]:
    """An annotation can be changed after admission, and the spec cannot. So only what the spec names counts."""
    with suppress(InvalidError):
        if record := _record_of(pod):
            named = {each["resourceClaimTemplateName"] for each in _own_entries(pod)}
            return {name: spec for name, spec in record.templates.items() if name in named & {_template_name(spec)}}
    return {}


def main_container_of(pod: Object) -> str | None:
    """As of its translation. Raises InvalidError."""
    record = _record_of(pod)
    return record.main if record else None


def first_limits_of(annotations: Mapping[str, str]) -> dict[str, str] | None:
    """As `AskedLimits.spelt` had them when the pod was translated. None if that was by a release that noted none."""
    with suppress(InvalidError):
        if record := _record_of({"metadata": {"annotations": annotations}}):
            return record.limits
    return {}


def warnings_of(pod: Object) -> tuple[str, ...]:
    """What its translation dropped or weakened. The pod's metadata is enough."""
    with suppress(InvalidError):
        if record := _record_of(pod):
            return record.warnings[:MOST_PROBLEMS]
    return ()


def original(pod: Object) -> Object:
    """As it was before the webhook, for one that comes a second time or is a copy. `pod` has been decoded."""
    record = _record_of(pod)
    entries = _own_entries(pod)
    if not record:
        return pod

    def restored(container: Object) -> Object:
        limits = (container.get("resources") or {}).get("limits") or {}
        zeros = [name for name in record.zeros if limits.get(name) == "0"]
        resources = with_resources(container, [MEMORY_QUOTA, *zeros])["resources"]
        claims = [each for each in resources.get("claims") or () if all(each["name"] != it["name"] for it in entries)]
        limits = (resources.get("limits") or {}) | record.resources.get(container["name"], {})
        parts = resources | {"limits": limits, "claims": claims}
        kept = {key: value for key, value in parts.items() if value}
        return container | {"resources": kept} if "resources" in container else container

    spec = _with_containers(pod["spec"], restored)
    if others := [each for each in spec.pop("resourceClaims", None) or () if each not in entries]:
        spec["resourceClaims"] = others
    if record.scheduler and spec.get("schedulerName", DEFAULT_SCHEDULER) == DEFAULT_SCHEDULER:
        spec["schedulerName"] = record.scheduler
    metadata = without(without(pod["metadata"], "annotations", [RECORD]), "labels", [TRANSLATED_LABEL])
    return pod | {"metadata": metadata, "spec": spec}


def _as_asked(pod: Object, added: dict[str, Object], bounds: Sequence[Bound], context: TranslationContext) -> Object:
    """The original, without those defaults of a LimitRange that would ask for GPUs a second time, or for none."""
    first = original(pod)
    record = _record_of(pod) or _TranslationRecord()
    defaults = {name: defaults_among(it, bounds) - set(record.resources.get(name, ())) for name, it in added.items()}
    if not any(defaults.values()):
        return first
    written = _with_containers(first["spec"], lambda each: with_resources(each, defaults[each["name"]]))
    of_the_pod = dialects_of(context.reader(first | {"spec": written}))
    by_name = {each["name"]: each for key in _CONTAINERS for each in written.get(key) or ()}
    usual = context.settings.resource_names

    def kept(container: Object) -> Object:
        name = container["name"]
        used = dialects_of(context.reader({"spec": {"containers": [by_name[name]]}}))
        used = of_the_pod if used in ([], ["plain"]) else used
        dropped = [it for it in defaults[name] if added[name][it] == "0" or not goes_with(usual.get(it, it), used)]
        return with_resources(container, dropped) if dropped else container

    return first | {"spec": _with_containers(first["spec"], kept)}


def created(pod: Object, context: TranslationContext) -> tuple[Object, Sequence[Problem]]:
    """The pod to store, and warnings. Raises InvalidError."""
    reader = context.reader(pod)
    added = added_in_admission(pod, context.settings.is_of_gpus)
    bounds = context.bounds(set(chain(*added.values())))
    first = _as_asked(pod, added, bounds, context)
    translation = translate(first, replace(context, main=main_container_of(pod)), _template_name)
    if _own_entries(first) or (_own_entries(pod) and not translation.is_changed):
        remedy = "start from the pod's first manifest, or copy it with its annotations and labels"
        refuse("spec.resourceClaims", f"names a template of the driver's, but not what that was made for; {remedy}")
    if not translation.is_changed:
        return pod, [*_left_alone(reader, context), *translation.warnings]
    if translation.templates:
        kueue.check_seen(translation.reader)
    check_bounds(bounds, translation.reader, list(translation.claims.values()), context.settings)
    zeros = sorted({bound.resource for bound in bounds})
    limits = {}
    with suppress(InvalidError):  # in annotations of a dialect that is switched off
        limits = asked_limits(context.reader(first)).spelt
    metadata = translation.pod.get("metadata") or {}
    metadata = metadata | {
        "labels": (metadata.get("labels") or {}) | {TRANSLATED_LABEL: "true"},
        "annotations": (metadata.get("annotations") or {}) | {RECORD: _recorded(translation, zeros, limits)},
    }
    spec = {"schedulerName": DEFAULT_SCHEDULER} | translation.pod["spec"]
    # The API server refuses a container with no limit under a LimitRange's max, and would add the default again.
    spec = _with_containers(spec, lambda each: _with_amounts(each, dict.fromkeys(zeros, "0")))
    if context.settings.memory_quota and translation.booked_mib:
        spec["containers"] = [_charged(spec["containers"][0], translation.booked_mib), *spec["containers"][1:]]
    return translation.pod | {"metadata": metadata, "spec": spec}, translation.warnings


def _left_alone(reader: PodReader, context: TranslationContext) -> list[Problem]:
    """Another system may serve its own pods, but none would read this one's annotations."""
    off = [f"translate.dialects.{name}" for name in switched_off(reader, context.settings.dialects) if name != "plain"]
    if off and "annotations" in dialects_of(reader):
        refuse("metadata.annotations", f"those of {API_GROUP} would have no effect, since the chart's {off[0]} is off")
    return [Problem("", f"the pod gets no claim, since the chart's {name} is off", warning=True) for name in off]


def _recorded(translation: Translation, zeros: Sequence[str], limits: Mapping[str, str]) -> str:
    reader = translation.reader
    resources = {
        container.name: {name: container.written[name] for name in names}
        for container, names in reader.taken_resources.items()
        if names
    }
    record = {
        "resources": resources,
        "scheduler": reader.scheduler if reader.takes_scheduler else None,
        "main": reader.main_container.name,
        "templates": translation.templates,
        "warnings": list(map(str, translation.warnings)),
        "zeros": zeros,
    }
    said = {key: value for key, value in record.items() if value}
    return json.dumps(said | {"limits": limits}, sort_keys=True, separators=(",", ":"))


def _charged(container: Object, mib: int) -> Object:
    """All on one container that lasts, since the pod holds its claims for as long as it runs."""
    return _with_amounts(with_resources(container, [MEMORY_QUOTA]), {MEMORY_QUOTA: format_bytes(mib * MIB)})


def _with_amounts(container: Object, amounts: Object) -> Object:
    """Those that it has already stay as they are."""
    resources = container.get("resources") or {}
    parts = {part: amounts | (resources.get(part) or {}) for part in ("limits", "requests")}
    return container | {"resources": resources | parts} if amounts else container


def _with_containers(spec: Object, changed: Callable[[Object], Object]) -> Object:
    return spec | {key: list(map(changed, spec[key])) for key in _CONTAINERS if spec.get(key)}


def updated(pod: Object, old: Object, context: TranslationContext) -> Object:
    """`kubectl apply` puts back what was taken from the pod, which the API server would refuse as a change."""
    record = _record_of(old)
    reader = context.reader(pod)
    if not record:
        return pod
    spec = dict(pod["spec"])
    for container in reader.containers:
        key, index = container.place
        given = container.written
        same = [name for name, value in record.resources.get(container.name, {}).items() if given.get(name) == value]
        if same:
            zeros = {name: "0" for name in same if name in record.zeros}
            stored = _with_amounts(with_resources(spec[key][index], same), zeros)
            spec[key] = [*spec[key][:index], stored, *spec[key][index + 1 :]]
    if reader.scheduler == record.scheduler:
        spec["schedulerName"] = DEFAULT_SCHEDULER
    return pod | {"spec": spec}
