"""A pod that asks for GPUs by something other than this driver's claims, such as a dialect."""

from dra_driver.model.common import names
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import stored_quantity
from dra_driver.planning.conversion.hami_claims import HAMI
from dra_driver.planning.translation.dialects import dialects_of
from dra_driver.views.why.answer import Answer
from dra_driver.views.why.components import uses_kube_scheduler
from dra_driver.views.why.pod_state import PodState

_OF_A_CLASS = "deviceclass.resource.kubernetes.io/"


def of_untranslated(state: PodState) -> Answer | None:
    """One that has a node got its GPU from its own system, unless only annotations ask and none could read them."""
    dialects = set(dialects_of(state.reader)) - {"plain"}
    if state.pod.node_name:
        dialects &= {"annotations", "kai"} if uses_kube_scheduler(state) else {"annotations"}
    if not dialects or names.TRANSLATED_LABEL in state.pod.labels:
        return None
    if not (state.extended_resources or dialects & {"annotations", "kai", "tensorfusion"}):
        return None  # it asks for 0
    name = min(dialects)
    label = f"{names.TRANSLATE_LABEL}=true"
    remedy = f"label its namespace {label}, check the chart's translate.dialects.{name}, and make it anew"
    summary = f"it asks for GPUs in the dialect {name}, but was given no claim"
    return Answer("NotTranslated", summary, state.quoted_verdict, remedy)


def of_hami_claims(state: PodState) -> Answer | None:
    """Claims for HAMi's DRA driver, which the webhook does not translate."""
    requests = (request for claim in state.own_claims if not claim.is_allocated for request in claim.requests)
    if not any(each.device_class == HAMI for request in requests for each in request.alternatives):
        return None
    summary = "its claim is for HAMi's DRA driver, whose devices this tool cannot see"
    remedy = "to use this driver's GPUs, apply what dra-driver convert makes of its manifest"
    return Answer("NotTranslated", summary, state.quoted_verdict, remedy)


def of_extended_resources(state: PodState) -> Answer | None:
    """One that nothing serves, or a GPU resource that another system does."""
    snapshot = state.snapshot
    of_classes = {each["spec"].get("extendedResourceName") for each in snapshot.classes}
    of_classes |= {_OF_A_CLASS + name for name in snapshot.class_selectors}
    others = [name for name in state.extended_resources if name not in (names.EXTENDED_RESOURCE, names.MEMORY_QUOTA)]
    for name in others:
        if name not in of_classes and not any(has_resource(node, name) for node in snapshot.node_objects):
            return _of_unserved(state, name)
    foreign = [name for name in others if state.settings.is_of_gpus(name) or name in of_classes]
    if state.pod.gpus and with_device_plugin(state) and not (snapshot.extended_class and snapshot.slices):
        foreign.append(names.EXTENDED_RESOURCE)
    if not foreign:
        return None
    summary = f"it asks for {foreign[0]}, whose use this tool cannot see, so it cannot tell why the pod waits"
    return Answer("Unknown", summary, state.quoted_verdict)


def with_device_plugin(state: PodState) -> list[str]:
    """The nodes on which one serves nvidia.com/gpu."""
    return [it["metadata"]["name"] for it in state.snapshot.node_objects if has_resource(it, names.EXTENDED_RESOURCE)]


def has_resource(node: Object, name: str) -> bool:
    return stored_quantity(node.get("status", {}).get("allocatable", {}).get(name, 0)) > 0


def _of_unserved(state: PodState, name: str) -> Answer:
    if not state.settings.is_of_gpus(name):
        return Answer("NoSuchResource", f"it asks for {name}, which no node has", (), "remove it, or correct its name")
    if state.settings.is_read(name):
        remedy = f"make the pod anew, in a namespace with the label {names.TRANSLATE_LABEL}=true"
        return Answer("NoSuchResource", f"it asks for {name}, a GPU resource that no node has", (), remedy)
    remedy = (
        "if it is another name for a resource that a dialect reads, add it to the chart's translate.resourceNames "
        f"and make the pod anew. Or ask by the {names.API_GROUP}/ annotations"
    )
    summary = f"it asks for {name}, a GPU resource that no node has and no dialect reads"
    return Answer("NoSuchResource", summary, (), remedy)
