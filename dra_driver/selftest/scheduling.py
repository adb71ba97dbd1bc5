"""What a cluster would do: the slices that it takes, and the claims that its scheduler allocates from them."""

from collections.abc import Sequence
from typing import Any

from dra_driver.model.api.pool import GpuPool
from dra_driver.model.api.shares import MEMORY_CAPACITIES
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.names import API_VERSION, DEFAULT_DRIVER
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import GpuState
from dra_driver.model.kube.cluster import Features, parse_gates, parse_version
from dra_driver.model.kube.resource_slice import PLACEHOLDER
from dra_driver.model.state.record import GpuRecord
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.gpu.policy import policy_for
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.slices.offers import offer_for
from dra_driver.planning.slices.resource_slices import pool_name, resource_slices

NODE = "selftest"
_LAYOUT = layout_for(Features(parse_version("1.36.3"), parse_gates("all")))


def pools_of(spec: dict[str, Any]) -> list[GpuPool]:
    pool = {"apiVersion": API_VERSION, "kind": "GPUPool", "metadata": {"name": NODE}, "spec": spec}
    return [decode(GpuPool, pool)] if spec else []


def devices_of(state: GpuState, pools: Sequence[GpuPool]) -> dict[str, Object]:
    """By name, in the order in which the scheduler tries them."""
    view = GpuView(state, GpuRecord(boot_id=""), policy_for(state.gpu, {}, pools))
    slices = resource_slices([offer_for(view, _LAYOUT.abilities)], _LAYOUT, driver=DEFAULT_DRIVER, node=NODE)
    devices = (device for each in slices for device in each["spec"].get("devices") or ())
    return {device["name"]: device for device in devices if not device["name"].startswith(PLACEHOLDER)}


def allocated_claim(
    uid: str, devices: Sequence[Object], memory_mib: int, compute: int, config: Object | None
) -> Object:
    """With one request. An amount of 0 is left to each device's default."""
    amounts = {"compute": str(compute)} if compute else {}
    amounts |= dict.fromkeys(MEMORY_CAPACITIES, f"{memory_mib}Mi") if memory_mib else {}
    configs = [{"source": "FromClaim", "opaque": {"driver": DEFAULT_DRIVER, "parameters": config}}] if config else []
    allocation = {"devices": {"results": [_result(device, amounts) for device in devices], "config": configs}}
    return {"metadata": {"namespace": NODE, "name": uid, "uid": uid}, "status": {"allocation": allocation}}


def _result(device: Object, amounts: dict[str, str]) -> Object:
    result = {"request": "gpu", "driver": DEFAULT_DRIVER, "pool": pool_name(NODE, DEFAULT_DRIVER)}
    if not device.get("allowMultipleAllocations"):
        return result | {"device": device["name"]}
    defaults = {
        name: it.get("requestPolicy", {}).get("default", it["value"]) for name, it in device["capacity"].items()
    }
    return result | {"device": device["name"], "consumedCapacity": defaults | amounts}


def gpu_config(strategy: str, kind: str = "GpuConfig", **settings: object) -> Object:
    return {"apiVersion": "resource.nvidia.com/v1beta1", "kind": kind, "sharing": {"strategy": strategy, **settings}}
