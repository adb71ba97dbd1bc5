"""The nodes, and what the pods ask of them."""

from dra_driver.model.common.objects import Object
from tests.support.manifests import mps, opaque, pool, request, share, template, time_slicing, workload

STEADY, MORTAL = "node-0", "node-1"
"""The first is never killed or rebooted, so that a leak in its processes adds up."""
MODELS = ["h100"] * 7 + ["l4"] * 3
MOST_TENANTS = 48
_LAYOUT = {"layout": {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}}
_REBALANCING = {"enabled": True, "interval": "4s", "coolDown": "1s"}


def _pools(node: str) -> list[Object]:
    """GPUs 0 and 7 have none. A reset starts the plugin afresh, which would hide a leak on the steady node."""
    remediation = {"enabled": True, "reset": node == MORTAL, "maxUnavailable": "50%", "maxRepairs": 20}
    specs = {
        "plain": {"gpus": {"indices": [1, 2]}},
        "mps": {"modes": ["Share"], "gpus": {"indices": [3]}, "share": {"strategy": "MPS"}},
        "mig": {"modes": ["Whole", "MIG"], "gpus": {"indices": [4, 5]}},
        "shared-mig": {"modes": ["MIG", "Share"], "gpus": {"indices": [6]}, "mig": _LAYOUT},
        "rebalanced": {"modes": ["Share"], "gpus": {"indices": [8, 9]}, "rebalancing": _REBALANCING},
    }
    return [pool(name=f"{name}-{node}", node=node, remediation=remediation, **spec) for name, spec in specs.items()]


POOLS = [*_pools(STEADY), *_pools(MORTAL)]


def _templates() -> list[tuple[Object, int]]:
    on_gpu = {"plain": (None, 4), "mps": (mps(), 1), "short": (time_slicing("Short"), 1)}
    on_partition = {"plain": (None, 4), "mps": (mps("MigDeviceConfig"), 1)}
    kinds = [
        ("whole", request(), 5, on_gpu),
        ("pair", request(count=2), 1, on_gpu),
        ("share-small", share("4Gi"), 6, on_gpu),
        ("share-medium", share("10Gi", 25), 4, on_gpu),
        ("share-large", share("30Gi", 50), 2, on_gpu),
        ("1g", request("1g.10gb"), 6, on_partition),
        ("1g-me", request("1g.10gb+me"), 1, on_partition),
        ("2g", request("2g.20gb"), 3, on_partition),
        ("3g", request("3g.40gb"), 2, on_partition),
    ]
    return [
        (template(f"{kind}-{suffix}", [asked], [opaque(config)] if config else []), weight * factor)
        for kind, asked, weight, configs in kinds
        for suffix, (config, factor) in configs.items()
    ]


TEMPLATES, WEIGHTS = zip(*_templates(), strict=True)
SMALLEST = next(each for each in TEMPLATES if each["metadata"]["name"] == "share-small-plain")


def pod(name: str, claim_template: Object, node: str | None) -> Object:
    _, made = workload(claim_template["metadata"]["name"], node=node)
    return made | {"metadata": {"name": name}}
