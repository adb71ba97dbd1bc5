"""Pods put to the webhook's planner, with no cluster."""

import pytest

from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.names import MEMORY_QUOTA
from dra_driver.planning.translation import mutation
from tests.support.dialects import context
from tests.support.snapshots import selects


class Admitted:
    def __init__(self, manifest, **cluster):
        self.pod, warnings = mutation.created(manifest, context(**cluster))
        self.warnings = " ".join(map(str, warnings))
        templates, entries = mutation.templates_of(self.pod), self.pod["spec"].get("resourceClaims", ())
        self.claims = [templates[it["resourceClaimTemplateName"]]["devices"] for it in entries if it["name"] != "own"]

    @property
    def ways(self):
        """Of the first request."""
        request = self.claims[0]["requests"][0]
        return request.get("firstAvailable") or [request["exactly"]]

    @property
    def amounts(self):
        return [way.get("capacity", {}).get("requests") for way in self.ways]

    @property
    def parameters(self):
        configs = self.claims[0].get("config", ())
        return [{k: v for k, v in it["opaque"]["parameters"].items() if k != "apiVersion"} for it in configs]

    @property
    def charge(self):
        return self.pod["spec"]["containers"][0]["resources"].get("limits", {}).get(MEMORY_QUOTA)

    @property
    def uses(self):
        containers = [*self.pod["spec"].get("initContainers", ()), *self.pod["spec"]["containers"]]
        return {it["name"]: [use["name"] for use in it.get("resources", {}).get("claims", ())] for it in containers}

    def selects(self, way=0, memory="9Gi", **attributes):
        typed = {
            key: {"int" if isinstance(it, int) else "string": it} for key, it in ({"type": "gpu"} | attributes).items()
        }
        device = {"attributes": typed, "capacity": {"memory": {"value": memory}}}
        return all(selects(it["cel"]["expression"], device) for it in self.ways[way].get("selectors", ()))


def refusal(manifest, **cluster):
    with pytest.raises(InvalidError) as caught:
        Admitted(manifest, **cluster)
    return str(caught.value)
