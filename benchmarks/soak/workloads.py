"""The nodes, and what the pods ask of them."""

from dra_driver.model.common.objects import Object
from tests.support.manifests import mps, opaque, pool, request, share, template, time_slicing, workload

STEADY, MORTAL = "node-0", "node-1"
"""The first is never killed or rebooted, so that a leak in its processes adds up."""
MODELS = ["h100"] * 7 + ["l4"]
MOST_TENANTS = 48
_LAYOUT = {"layout": {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}}
POOLS = [
    pool(["Share"], name="mps", gpus={"indices": [3]}, share={"strategy": "MPS"}),
    pool(["Whole", "MIG"], name="mig", gpus={"indices": [4, 5]}),
    pool(["MIG", "Share"], name="shared-mig", gpus={"indices": [6]}, mig=_LAYOUT),
]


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
