"""Claims put to the planners, with no plugin around them."""

from dataclasses import replace

from dra_driver.model.kube.claim import Result, parse_claim
from dra_driver.planning.prepare.plan import plan_prepare
from dra_driver.planning.prepare.precedence import config_groups
from dra_driver.sandbox.preview import idle_views
from tests.support import manifests
from tests.support.gpus import pools, states


def idle_view(gpu, modes=None, **spec):
    state = states(gpu)[0] if isinstance(gpu, str) else gpu
    return idle_views([state], {}, pools(modes, **spec))[0]


def result(device="gpu-0", **fields):
    place = {"request": "gpu", "driver": manifests.DRIVER, "pool": f"node/{manifests.DRIVER}", "device": device}
    return Result.of(place | fields)


def share(device="gpu-0", **amounts):
    return result(device, consumedCapacity={"usableMemory": 0, "compute": 0, "shares": 1} | amounts)


def as_json(result):
    place = {"request": result.request, "driver": result.driver, "pool": result.pool, "device": result.device}
    more = {
        "adminAccess": result.admin_access,
        "shareID": result.share_id,
        "consumedCapacity": result.consumed_capacity,
    }
    return place | {name: value for name, value in more.items() if value}


def admitted(view, uid, results, config=(), namespace="team"):
    """The view once the claim is in its record."""
    devices = {
        "results": [*map(as_json, results)],
        "config": [each if "opaque" in each else manifests.opaque(each) for each in config],
    }
    metadata = {"uid": uid, "namespace": namespace, "name": uid}
    claim = parse_claim({"metadata": metadata, "status": {"allocation": {"devices": devices}}}, manifests.DRIVER)
    records = plan_prepare(claim, config_groups(claim), {view.gpu.name: view})
    return replace(view, record=records[view.gpu.name])
