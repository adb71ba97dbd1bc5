"""The Eviction API, which heeds PodDisruptionBudgets."""

from dra_driver.kube.api import Api, namespaced


def evict(api: Api, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None:
    """Not a later pod of that name. Raises ApiError."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": {"preconditions": {"uid": uid}} | ({"dryRun": ["All"]} if dry_run else {}),
    }
    api.request("POST", f"{namespaced('/api/v1', namespace, 'pods', name)}/eviction", eviction)
