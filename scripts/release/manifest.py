"""The chart as one file for `kubectl apply`."""

import re
from pathlib import Path

import yaml

from scripts.release.chart import helm

_NAME = "gpu-dra-driver"
# The oldest that is supported. What the chart renders for it is also safe on newer ones, but not the other way round.
_KUBERNETES = "1.34.2"
_START = f"""\
# Installs {_NAME} with `kubectl apply`, on Kubernetes {_KUBERNETES} or later.
# It has no ServiceMonitor, no PrometheusRule and no DeviceClass for the extended resource nvidia.com/gpu, since those
# depend on the cluster. Use the chart for them, and for any setting.
# `kubectl delete` with this file also deletes every GPUPool, GPUQuota and WorkloadProfile, even while pods use GPUs.
apiVersion: v1
kind: Namespace
metadata:
  name: {_NAME}
  labels:
    pod-security.kubernetes.io/enforce: privileged
"""


def _is_needed_without_helm(document: str) -> bool:
    """Of the objects for `helm test`, `kubectl gpu selftest` uses only the PriorityClass."""
    found = yaml.safe_load(document)
    return bool(found) and (found["metadata"]["name"] != f"{_NAME}-selftest" or found["kind"] == "PriorityClass")


def render(chart: Path) -> str:
    # GKE starts none of the pods without that quota, and elsewhere it does no harm.
    options = [f"--namespace={_NAME}", f"--kube-version={_KUBERNETES}", "--no-hooks", "--set=priorityQuota=true"]
    rendered = helm("template", _NAME, chart, *options)
    # As text, since PyYAML would write some strings in a way that kubectl reads as numbers or booleans.
    rendered = re.sub(r'(app\.kubernetes\.io/managed-by"?: ?)"Helm"', r'\1"kubectl"', rendered)
    return "---\n".join([_START, *filter(_is_needed_without_helm, re.split(r"(?m)^---\n", rendered))])
