"""Objects of any kind that hold pods, with claim templates in place of what the pods asked for."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import InvalidError, Problem
from dra_driver.model.common.objects import Object
from dra_driver.planning.conversion.old_claims import without_source
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.claims import digest
from dra_driver.planning.translation.dialects import switched_off
from dra_driver.planning.translation.dialects.annotations import PREFIX
from dra_driver.planning.translation.kueue import is_queued
from dra_driver.planning.translation.pods import Context, translate, without
from dra_driver.planning.translation.reading import annotation_path, refuse


@dataclass
class Workload:
    manifest: Object
    context: Context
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
        try:
            pod, warnings = self._pod(value)
        except InvalidError as error:
            raise error.under(field_path(path)) from None
        self.warnings += (warning.under(field_path(path)) for warning in warnings)
        return pod

    def _pod(self, pod: Object) -> tuple[Object, list[Problem]]:
        reading = self.context.reading(pod)
        if entries := pod["spec"].get("resourceClaims"):
            pod = pod | {"spec": pod["spec"] | {"resourceClaims": list(map(without_source, entries))}}
        context = self.context
        labels = (self.manifest.get("metadata") or {}).get("labels")
        if is_queued(reading.labels) or (isinstance(labels, dict) and is_queued(labels)):
            context = replace(context, fleet=replace(context.fleet, most_sizes=1))
        translation = translate(mutation.original(pod), context, self._template_name)
        if not translation:
            off = switched_off(reading, self.context.settings.dialects)
            return pod, [Problem("", f"is left as it is: {it} is off; add --with {it}", warning=True) for it in off]
        self.templates |= translation.templates
        # Or the webhook would translate it once more.
        taken = translation.reading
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
    """Or a template of one. A CRD's schema has a mapping there."""
    return isinstance(spec := value.get("spec"), dict) and bool(
        isinstance(spec.get("containers"), list) and spec["containers"]
    )
