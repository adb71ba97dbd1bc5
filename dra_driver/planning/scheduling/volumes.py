"""The nodes on which a pod can have its PersistentVolumeClaims."""

from collections.abc import Callable, Mapping

from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.nodes import node_term

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_NODE: Object = {"nodeSelectorTerms": []}


def volume_selector(
    claim: Object | None, volume: Callable[[str], Object | None], classes: Mapping[str, Object]
) -> Object | None:
    """A NodeSelector, or None for any node. `volume` finds a PersistentVolume, and `classes` are the StorageClasses."""
    if not claim or "deletionTimestamp" in claim["metadata"]:
        return NO_NODE
    if name := claim["spec"].get("volumeName"):
        bound = volume(name)
        return bound["spec"].get("nodeAffinity", {}).get("required") if bound else NO_NODE
    storage_class = classes.get(claim["spec"].get("storageClassName", ""), {})
    if storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
        return NO_NODE
    if node := claim["metadata"].get("annotations", {}).get(_SELECTED_NODE):
        return {"nodeSelectorTerms": [node_term(node)]}
    terms = [
        {"matchExpressions": [each | {"operator": "In"} for each in term.get("matchLabelExpressions", ())]}
        for term in storage_class.get("allowedTopologies", ())
    ]
    return {"nodeSelectorTerms": terms} if terms else None


def is_settled(claim: Object | None, classes: Mapping[str, Object]) -> bool:
    """False where the scheduler looks for a volume that exists, or where another pod may hold the only mount."""
    spec = (claim or {}).get("spec", {})
    provisioner = classes.get(spec.get("storageClassName", ""), {}).get("provisioner")
    is_found = "volumeName" in spec or provisioner != "kubernetes.io/no-provisioner"
    return is_found and "ReadWriteOncePod" not in spec.get("accessModes", ())
