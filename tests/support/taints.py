"""DeviceTaintRules."""

from contextlib import contextmanager

from tests.support.manifests import DRIVER

KEY = "example.com/repair"


def rule(name="repair", node=None, effect="NoSchedule", **selector):
    selector = ({"driver": DRIVER, "pool": f"{node}/{DRIVER}"} if node else {}) | selector
    spec = {"taint": {"key": KEY, "effect": effect}} | ({"deviceSelector": selector} if selector else {})
    return {
        "apiVersion": "resource.k8s.io/v1alpha3",
        "kind": "DeviceTaintRule",
        "metadata": {"name": name},
        "spec": spec,
    }


@contextmanager
def ruled(cluster, *rules):
    """Also deletes those that are made meanwhile."""
    try:
        if rules:
            cluster.apply(*rules)
        yield
    finally:
        cluster.kubectl("delete", "devicetaintrules", "--all", "--wait=false")


def blind_user(cluster):
    """The kubeconfig of one who may do all that `kubectl gpu` needs, but list rules."""
    kinds = ["resourceslices", "deviceclasses", "resourceclaims", "resourceclaimtemplates"]
    groups = ["", "apps", "batch", "policy", "gpu.dra-driver.dev", "apiextensions.k8s.io"]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "blind"}}
    rights = [
        {"apiGroups": ["resource.k8s.io"], "resources": kinds, "verbs": ["list"]},
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list", "create", "patch"]},
    ]
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "blind"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "blind"}],
    }
    cluster.apply(
        rbac | {"kind": "ClusterRole", "rules": rights},
        rbac | {"kind": "ClusterRoleBinding"} | binding,
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "blind"}},
    )
    return cluster.kubeconfig_for(cluster.kubectl("create", "token", "blind").stdout)
