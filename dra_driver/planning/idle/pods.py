"""What a node needs to know of its pods."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dra_driver.model.api.billing.report import Account
from dra_driver.model.api.history import Subject
from dra_driver.model.api.maintenance.idle import REQUEST_ANNOTATION, opts_out
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod, container_statuses
from dra_driver.model.kube.pod_constraints import containers_of
from dra_driver.planning.billing.accounts import account_of
from dra_driver.planning.metrics.history import subjects_of

_LONGEST_REQUEST = 64


class RunningContainer(NamedTuple):
    claim: str
    id: str
    """The runtime's, without its scheme."""
    has_memory_limit: bool


class NodePod(NamedTuple):
    uid: str
    namespace: str
    name: str
    subjects: Mapping[str, Sequence[Subject]]
    """By the name of each of its claims. The rest is known only of a pod that has any."""
    is_pending: bool = False
    opts_out: bool = False
    request: str = ""
    """The last that was made by hand."""
    containers: tuple[RunningContainer, ...] = ()
    account: Account | None = None

    @classmethod
    def of(cls, manifest: Object) -> "NodePod":
        pod = Pod.of(manifest)
        if pod.has_ended or not pod.claim_names:
            return cls(pod.uid, pod.namespace, pod.name, {})
        spec = manifest["spec"]
        statuses = (it for it in container_statuses(manifest.get("status", {})) if "running" in it.get("state", {}))
        ids = {each["name"]: each.get("containerID", "").rpartition("/")[2] for each in statuses}
        limited = {each["name"] for each in containers_of(spec) if _limits_memory(each) or _limits_memory(spec)}
        # kubelet reports a container some time after it has started it.
        containers = (
            RunningContainer(each.claim, ids.get(each.container, ""), each.container in limited)
            for each in pod.container_claims
            if each.container in ids or not ids
        )
        return cls(
            pod.uid,
            pod.namespace,
            pod.name,
            subjects_of(pod),
            pod.phase == "Pending",
            opts_out(pod.annotations),
            pod.annotations.get(REQUEST_ANNOTATION, "")[:_LONGEST_REQUEST],
            tuple(containers),
            account_of(pod),
        )


def _limits_memory(owner: Object) -> bool:
    return "memory" in owner.get("resources", {}).get("limits", {})
