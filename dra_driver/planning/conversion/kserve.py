"""The components of KServe's InferenceService, each of which is a pod's spec with its annotations and labels within."""

from dra_driver.model.common.objects import Object
from dra_driver.planning.translation.misplaced import is_gpu_annotation
from dra_driver.planning.translation.pod_templates import Location, annotations_of, pods_in

GROUP = "serving.kserve.io"

_COMPONENTS = ("predictor", "transformer", "explainer")
_METADATA = ("annotations", "labels")


def runs_on_knative(service: Object) -> bool:
    """That is the default, though a cluster can have another."""
    return annotations_of(service).get(f"{GROUP}/deploymentMode") not in ("RawDeployment", "Standard")


def components_as_pods(service: Object) -> dict[Location, Object]:
    """Those with containers of their own. For a `model`, KServe chooses the image by the resources that would go."""
    if runs_on_knative(service) or any(map(is_gpu_annotation, annotations_of(service))):
        return {}
    pods: dict[Location, Object] = {}
    for name in _COMPONENTS:
        component = (service.get("spec") or {}).get(name)
        if isinstance(component, dict) and not any(_is_server(each) for each in component.values()):
            metadata = {key: value for key, value in component.items() if key in _METADATA}
            pod = {"metadata": metadata, "spec": {key: it for key, it in component.items() if key not in _METADATA}}
            if pods_in(pod | {"kind": "Pod"}):
                pods["spec", name] = pod
    return pods


def components(manifest: Object) -> dict[Location, Object]:
    """What the webhook would read of each one's pod. Empty for another kind."""
    spec = manifest.get("spec")
    if not (manifest["apiVersion"].startswith(f"{GROUP}/") and isinstance(spec, dict)):
        return {}
    pods: dict[Location, Object] = {}
    for name in (name for name in _COMPONENTS if isinstance(spec.get(name), dict)):
        servers = [each for each in spec[name].values() if _is_server(each)]
        served = [{"name": "kserve-container", "resources": each.get("resources", {})} for each in servers[:1]]
        annotations = annotations_of(manifest) | annotations_of({"metadata": spec[name]})
        pod = {"metadata": {"annotations": annotations}, "spec": {"containers": spec[name].get("containers") or served}}
        if pods_in(pod | {"kind": "Pod"}):
            pods["spec", name] = pod
    return pods


def as_component(pod: Object) -> Object:
    component: Object = pod["metadata"] | pod["spec"]
    return component


def _is_server(field: object) -> bool:
    """Such as `model`, or `workerSpec` for several nodes."""
    return isinstance(field, dict) and bool(field.keys() & {"resources", "modelFormat", "storageUri", "containers"})
