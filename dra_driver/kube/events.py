"""Events, which `kubectl describe` shows."""

from datetime import UTC, datetime

from dra_driver.kube.api import Api, Object, namespaced

_LONGEST_MESSAGE = 1024


def warn_about_node(api: Api, node: Object, reason: str, message: str) -> None:
    name, now = node["metadata"]["name"], datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": "gpu-dra-driver-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]},
        "type": "Warning",
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "source": {"component": "gpu-dra-driver", "host": name},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.request("POST", namespaced("/api/v1", "default", "events"), event)
