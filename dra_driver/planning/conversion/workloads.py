"""Objects of any kind that hold pods, with claim templates in place of what the pods asked for."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem, errors_under, refuse
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.kueue import has_kueue_labels
from dra_driver.planning.conversion import kserve
from dra_driver.planning.conversion.implied import with_ray_gpus, with_tolerations
from dra_driver.planning.conversion.left_behind import queue_quotas_left, requests_left
from dra_driver.planning.conversion.old_claims import without_source
from dra_driver.planning.translation import mutation
from dra_driver.planning.translation.claims import digest
from dra_driver.planning.translation.dialects import switched_off
from dra_driver.planning.translation.pod_templates import Location, labels_of, misplaced_annotations, pods_in
from dra_driver.planning.translation.pods import Translation, TranslationContext, translate, without

_RAY_GROUPS = {"headGroupSpec", "workerGroupSpecs"}
_KNATIVE = "Knative refuses resources.claims"


@dataclass
class Workload:
    manifest: Object
    context: TranslationContext
    templates: dict[str, Object] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)

    def converted(self) -> Object:
        """Also fills `templates` and `warnings`. Raises InvalidError."""
        manifest = self.manifest
        group = manifest["apiVersion"].rpartition("/")[0]
        is_kserves = (group, manifest["kind"]) == (kserve.GROUP, "InferenceService")
        why = f"convert knows no place for a claim in this {manifest['kind']}"
        pods: dict[Location, Object] = {}
        if group == "serving.knative.dev":
            why = _KNATIVE
        elif is_kserves:
            why = f"KServe runs it on Knative by default, and {_KNATIVE}" if kserve.runs_on_knative(manifest) else why
            pods = kserve.components_as_pods(manifest)
        elif manifest["kind"].startswith("Cluster") and manifest["kind"] != "Cluster":
            why = "it has no namespace, which a ResourceClaimTemplate needs"
        else:
            pods = pods_in(manifest)
        for location, pod in pods.items():
            with errors_under(field_path(location)):
                new, translation = self._pod(pod, location)
            if new != pod:
                manifest = _replaced(manifest, location, kserve.as_component(new) if is_kserves else new)
            if group == "ray.io" and _RAY_GROUPS.intersection(location) and location[-1] == "template":
                owner = location[:-1]
                manifest = _replaced(manifest, owner, with_ray_gpus(_at(manifest, owner), translation))
        self.warnings += misplaced_annotations(self.manifest, pods)
        if group == "kueue.x-k8s.io" and not pods:
            self.warnings += queue_quotas_left(self.manifest, self.context.settings)
            return manifest
        self.warnings += requests_left(self.manifest, pods, self.context.settings, why)
        return manifest

    def _pod(self, pod: Object, location: Location) -> tuple[Object, Translation]:
        reader = self.context.reader(pod)
        if entries := pod["spec"].get("resourceClaims"):
            pod = pod | {"spec": pod["spec"] | {"resourceClaims": list(map(without_source, entries))}}
        context = self.context
        if has_kueue_labels(reader.labels) or has_kueue_labels(labels_of(self.manifest)):
            context = replace(context, fleet=replace(context.fleet, most_sizes=1))
        translation = translate(mutation.original(pod), context, self._template_name)
        off = switched_off(reader, context.settings.dialects)
        left = (Problem("", f"is left as it is: {name} is off; add --with {name}", warning=True) for name in off)
        self.warnings += (warning.under(field_path(location)) for warning in (*left, *translation.warnings))
        if not translation.is_changed:
            return pod, translation
        self.templates |= translation.templates
        # Or the webhook would translate it once more.
        taken = translation.reader
        pod = with_tolerations(translation.pod, translation)
        selector = str((self.manifest.get("spec") or {}).get("selector"))
        for label in (label for label in taken.taken_labels if label in selector):
            refuse(field_path(["metadata", "labels", label]), "must go, but the selector has it; select by another")
        if pod.get("metadata"):
            metadata = without(pod["metadata"], "annotations", taken.taken_annotations)
            pod = pod | {"metadata": without(metadata, "labels", taken.taken_labels)}
        return pod, translation

    def _template_name(self, spec: Object) -> str:
        metadata = self.manifest.get("metadata") or {}
        owner = re.sub(r"[^a-z0-9]+", "-", str(metadata.get("name") or metadata.get("generateName") or "").lower())
        return f"{owner[:40].strip('-')}-gpus-{digest(spec)[:8]}".lstrip("-")


def _at(value: Any, location: Location) -> Any:
    return _at(value[location[0]], location[1:]) if location else value


def _replaced(value: Any, location: Location, new: Object) -> Any:
    """A copy, which shares all that is not on the way there."""
    if not location:
        return new
    copy = value.copy()
    copy[location[0]] = _replaced(value[location[0]], location[1:], new)
    return copy
