"""A cluster made up of plain objects, for the planners that take a Snapshot."""

import json
import re
from dataclasses import dataclass, field

import yaml

from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import ResourceSlice, parse_device
from dra_driver.planning.scheduling.selectors import Selector
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import taint_rules
from tests.support import gpus
from tests.support.helm import CHART
from tests.support.manifests import DRIVER, claim

CLASSES = list(yaml.safe_load_all((CHART / "files/deviceclasses.yaml").read_text()))


def selects(expression, device):
    return Selector(expression).matches(DRIVER, *parse_device({"name": "gpu-0"} | device))


def parsed(slices):
    return [*map(ResourceSlice.of, slices)]


def on_node(slices, name):
    """Those of `gpus.slices` as another node's, with UUIDs of its own."""
    text = json.dumps(slices).replace('"GPU-', f'"GPU-{name}-')
    return json.loads(re.sub(r'"node(?=["/-])', f'"{name}', text))


@dataclass
class MadeUpCluster:
    nodes: list = field(default_factory=list)
    slices: list = field(default_factory=list)
    classes: list = field(default_factory=lambda: CLASSES)
    claims: list = field(default_factory=list)
    pods: list = field(default_factory=list)
    rules: list = field(default_factory=list)
    templates: list = field(default_factory=list)

    def add_node(self, name, models, *layout, **pool):
        status = {"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"cpu": "8"}}
        self.nodes.append({"metadata": {"name": name}, "spec": {}, "status": status})
        self.slices += on_node(gpus.slices(models, *layout, **pool), name)
        return self

    def add_pod(self, name, *requests, node=None, device=None, consumed=None, **spec):
        """With a template and a claim. On `node` that holds `device`, or the `consumed` amounts of it."""
        owner = {"kind": "ReplicaSet", "name": name, "uid": "ReplicaSet", "controller": True}
        metadata = {"namespace": "n", "name": name, "uid": name, "ownerReferences": [owner]}
        entry = {"name": "gpu", "resourceClaimTemplateName": name}
        status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
        status |= (
            {} if node else {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
        )
        spec = {"containers": [{"name": "main"}], "resourceClaims": [entry], "nodeName": node} | spec
        self.pods.append({"metadata": metadata, "spec": spec, "status": status})
        self.claims.append(claim(name, requests) | {"metadata": metadata})
        self.templates.append({"metadata": metadata, "spec": {"spec": self.claims[-1]["spec"]}})
        if device:
            result = {"request": "gpu", "driver": DRIVER, "pool": f"{node}/{DRIVER}", "device": device}
            result |= {"shareID": name, "consumedCapacity": {"shares": "1"} | consumed} if consumed else {}
            self.claims[-1]["status"] = {
                "allocation": {"devices": {"results": [result]}},
                "reservedFor": [{"resource": "pods", "name": name, "uid": name}],
            }
        return self.pods[-1]

    def snapshot(self):
        return Snapshot(
            DRIVER,
            self.nodes,
            parsed(self.slices),
            self.classes,
            [*map(ResourceClaim.of, self.claims)],
            [*map(Pod.of, self.pods)],
            taint_rules(self.rules, self.classes, DRIVER),
            [*map(ResourceClaim.of, self.templates)],
        )
