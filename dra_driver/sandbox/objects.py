"""The driver's cluster objects, from the files that the chart is made of, and its controller."""

import json
import sys
from contextlib import suppress

import yaml

from dra_driver.kube.api import (
    CLASSES,
    DEVICE_CRD,
    MUTATING_WEBHOOKS,
    WEBHOOKS,
    Api,
    ApiError,
    namespaced,
)
from dra_driver.kube.webhook_probe import why_webhook_fails
from dra_driver.model.api.billing.month import BILLING_ANNOTATION
from dra_driver.model.api.selftest_pods import SELFTEST_ANNOTATION
from dra_driver.model.api.usage import CONTROLLER_ANNOTATION, USAGE_READER_ANNOTATION
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.model.common.objects import Object
from dra_driver.sandbox.control_plane import LOOPBACK, PLUGIN_USER, free_port
from dra_driver.sandbox.paths import SandboxPaths, asset
from dra_driver.sandbox.processes import Processes

_NAME = "gpu-dra-driver"
_NAMESPACE = "kube-system"
_USAGE_READER = f"{_NAME}-usage-reader"
_BILLING = f"{_NAME}-billing"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_COLLECTIONS = {
    "CustomResourceDefinition": "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    "DeviceClass": CLASSES,
    "ClusterRole": f"{_RBAC}/clusterroles",
    "ValidatingWebhookConfiguration": WEBHOOKS,
    "MutatingWebhookConfiguration": MUTATING_WEBHOOKS,
    "ValidatingAdmissionPolicy": f"{_ADMISSION}/validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": f"{_ADMISSION}/validatingadmissionpolicybindings",
}
# From 1.36 the chart's `associated-node` verb counts only for a service account that is bound to the claim's node.
_CLAIM_STATUS_ROLE: Object = {
    "metadata": {"name": f"{_NAME}-claim-status"},
    "rules": [
        {
            "apiGroups": ["resource.k8s.io"],
            "resources": ["resourceclaims/driver"],
            "resourceNames": [DEFAULT_DRIVER],
            "verbs": ["arbitrary-node:update"],
        }
    ],
}


def install(api: Api, paths: SandboxPaths, processes: Processes) -> None:
    port = free_port()
    metrics_port = free_port()
    for path in sorted(asset("manifests").glob("*.yaml"), key=lambda each: ("crd" not in each.name, each.name)):
        for manifest in yaml.load_all(path.read_text(), yaml.CSafeLoader):
            for webhook in manifest.get("webhooks", ()):
                webhook["clientConfig"] = {
                    "url": f"https://{LOOPBACK}:{port}{webhook['clientConfig']['service']['path']}"
                }
            if DEVICE_CRD.endswith(f"/{manifest['metadata']['name']}"):
                # The API server's proxy refuses loopback addresses.
                manifest["metadata"]["annotations"] = {
                    CONTROLLER_ANNOTATION: f"https://{LOOPBACK}:{metrics_port}",
                    USAGE_READER_ANNOTATION: f"{_NAMESPACE}/{_USAGE_READER}",
                    BILLING_ANNOTATION: f"{_NAMESPACE}/{_BILLING}",
                    SELFTEST_ANNOTATION: json.dumps({"image": _NAME}),
                }
            api.request("POST", _COLLECTIONS[manifest["kind"]], manifest)
    api.request("POST", namespaced("/api/v1", _NAMESPACE, "serviceaccounts"), {"metadata": {"name": _USAGE_READER}})
    _bind(api, f"{_NAME}-node", {"kind": "User", "name": PLUGIN_USER})
    api.request("POST", _COLLECTIONS["ClusterRole"], _CLAIM_STATUS_ROLE)
    _bind(api, _CLAIM_STATUS_ROLE["metadata"]["name"], {"kind": "User", "name": PLUGIN_USER})
    _bind(api, _USAGE_READER, {"kind": "ServiceAccount", "namespace": _NAMESPACE, "name": _USAGE_READER})
    for kind in ("secrets", "configmaps"):
        api.request("POST", namespaced("/api/v1", _NAMESPACE, kind), {"metadata": {"name": _NAME}})
    options = {
        "kubeconfig": paths.kubeconfig,
        "namespace": _NAMESPACE,
        "secret": _NAME,
        "history": _NAME,
        "billing": _BILLING,
        "webhook-configuration": _NAME,
        "translate": "{}",
        "address": LOOPBACK,
        "port": port,
        "metrics-port": metrics_port,
    }
    command = [sys.executable, "-m", "dra_driver", "controller", *(f"--{k}={v}" for k, v in options.items())]
    processes.start("controller", command, cwd=paths.control_plane)


def _bind(api: Api, role: str, subject: Object) -> None:
    binding = {"metadata": {"name": role}, "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]}
    api.request("POST", f"{_RBAC}/clusterrolebindings", binding)


def webhook_answers(api: Api) -> bool:
    with suppress(ApiError):
        return why_webhook_fails(api, _NAMESPACE) == ""
    return False
