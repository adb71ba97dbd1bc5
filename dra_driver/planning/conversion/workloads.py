"""Objects of any kind that hold pods, with claim templates in place of what the pods asked for."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem, errors_under, refuse
from dra_driver.model.common.objects import Object
from dra_driver.planning.conversion.old_claims import without_source
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.claims import digest
from dra_driver.planning.translation.dialects import switched_off
from dra_driver.planning.translation.dialects.annotations import PREFIX
from dra_driver.planning.translation.kueue import is_queued
from dra_driver.planning.translation.pods import TranslationContext, translate, without
from dra_driver.planning.translation.reader import annotation_path


@dataclass
class Workload:
    manifest: Object
    context: TranslationContext
    templates: dict[str, Object] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)

    def converted(self) -> Object:
        """Also fills `templates` and `warnings`. Raises InvalidError."""
        result: Object = self._within(self.manifest, ())
        metadata = self.manifest.get("metadata") or {}
        misplaced = [key for key in metadata.get("annotations") or () if key.startswith(PREFIX)]
        if misplaced and not _is_pod(self.manifest) and "containers" in str(self.manifest.get("spec")):
            message = "has no effect here; move it to the metadata of the pod's template"
            self.warnings.append(Problem(annotation_path(misplaced[0]), message, warning=True))
        return result

    def _within(self, value: object, path: tuple[str | int, ...]) -> Any:
        if isinstance(value, list):
            return [self._within(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        if not _is_pod(value):
            return {key: self._within(item, (*path, key)) for key, item in value.items()}
        with errors_under(field_path(path)):
            pod, warnings = self._pod(value)
        self.warnings += (warning.under(field_path(path)) for warning in warnings)
        return pod

    def _pod(self, pod: Object) -> tuple[Object, list[Problem]]:
        reader = self.context.reader(pod)
        if entries := pod["spec"].get("resourceClaims"):
            pod = pod | {"spec": pod["spec"] | {"resourceClaims": list(map(without_source, entries))}}
        context = self.context
        labels = (self.manifest.get("metadata") or {}).get("labels")
        if is_queued(reader.labels) or (isinstance(labels, dict) and is_queued(labels)):
            context = replace(context, fleet=replace(context.fleet, most_sizes=1))
        translation = translate(mutation.original(pod), context, self._template_name)
        if not translation:
            off = switched_off(reader, self.context.settings.dialects)
            return pod, [Problem("", f"is left as it is: {it} is off; add --with {it}", warning=True) for it in off]
        self.templates |= translation.templates
        # Or the webhook would translate it once more.
        taken = translation.reader
        pod = translation.pod
        selector = str((self.manifest.get("spec") or {}).get("selector"))
        for label in (label for label in taken.taken_labels if label in selector):
            refuse(field_path(["metadata", "labels", label]), "must go, but the selector has it; select by another")
        if pod.get("metadata"):
            metadata = without(pod["metadata"], "annotations", taken.taken_annotations)
            pod = pod | {"metadata": without(metadata, "labels", taken.taken_labels)}
        return pod, list(translation.warnings)

    def _template_name(self, spec: Object) -> str:
        metadata = self.manifest.get("metadata") or {}
        owner = re.sub(r"[^a-z0-9]+", "-", str(metadata.get("name") or metadata.get("generateName") or "").lower())
        return f"{owner[:40].strip('-')}-gpus-{digest(spec)[:8]}".lstrip("-")


def _is_pod(value: Object) -> bool:
    """Or a pod template. In a CRD's schema, `containers` is a mapping and not a list."""
    spec = value.get("spec")
    return isinstance(spec, dict) and isinstance(spec.get("containers"), list) and bool(spec["containers"])
