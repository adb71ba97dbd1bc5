"""The Job and the claim template that test one mode. Kubernetes removes both if the command is killed."""

from dra_driver.model.api.selftest_pods import CLIENT_COMMAND, SELFTEST_LABEL, PodSettings
from dra_driver.model.common.objects import Object
from dra_driver.selftest.cluster.claims import PlannedClaim
from dra_driver.views.requests import as_exactly

_SPARE_SECONDS = 30
_CORDON = "node.kubernetes.io/unschedulable"


def job(name: str, claim: PlannedClaim, node: Object, settings: PodSettings, seconds: int) -> Object:
    """It meets the restricted Pod Security Standard. The chart's policy for `helm test` admits no other fields."""
    container = {
        "name": "client",
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": CLIENT_COMMAND,
        # The context is in the share too, so that much cannot be had.
        "args": [f"--fill={claim.memory_mib if claim.is_limited else 0}"],
        "resources": {
            "claims": [{"name": "gpu"}],
            "requests": {"cpu": "10m", "memory": "128Mi"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node["metadata"]["name"]]}]}
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "priorityClassName": settings.priority_class_name,
        "imagePullSecrets": settings.image_pull_secrets,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}},
        "tolerations": _tolerations(node),
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}],
        "containers": [container],
    }
    labels = {SELFTEST_LABEL: name}
    spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": seconds + _SPARE_SECONDS,
        "ttlSecondsAfterFinished": _SPARE_SECONDS,
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels}, "spec": spec}


def _tolerations(node: Object) -> list[Object]:
    """For what an administrator put there, a cordon too, but not for what Kubernetes finds wrong with the node."""
    taints = node["spec"].get("taints", ())
    chosen = (it for it in taints if it["key"] == _CORDON or not it["key"].startswith("node.kubernetes.io/"))
    return [{"key": each["key"], "operator": "Exists", "effect": each["effect"]} for each in chosen]


def claim_template(claim: PlannedClaim, owner: Object) -> Object:
    """`owner` is the metadata of the Job, once that is stored."""
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": owner["name"], "uid": owner["uid"]}
    labels = {SELFTEST_LABEL: owner["name"]}
    devices = {"requests": [{"name": "gpu", "exactly": as_exactly(claim.request)}]}
    return {
        "metadata": {"name": owner["name"], "labels": labels, "ownerReferences": [reference]},
        "spec": {"metadata": {"labels": labels}, "spec": {"devices": devices}},
    }
