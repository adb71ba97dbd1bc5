"""The objects that the controller keeps: a DeviceClass for each pool, and the pools in the chart's values."""

import json
from collections.abc import Mapping, Sequence

from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.names import API_GROUP, API_VERSION, pool_class_name
from dra_driver.model.common.objects import Object
from dra_driver.planning.slices.publishing import Writes, writes_for

KEPT_LABEL = f"{API_GROUP}/kept-for"
"""Marks what the controller may change, with the driver's name. It leaves any other object alone."""


def pool_class(pool: Object, driver: str) -> Object:
    name = pool["metadata"]["name"]
    owner = {"apiVersion": API_VERSION, "kind": "GPUPool", "name": name, "uid": pool["metadata"]["uid"]}
    # Optional, since NVIDIA's plugin on another node publishes no such attribute.
    attribute = f"device.attributes[{json.dumps(driver)}].?pool.orValue('')"
    expression = f"device.driver == {json.dumps(driver)} && {attribute} == {json.dumps(name)}"
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": pool_class_name(name, driver), "labels": {KEPT_LABEL: driver}, "ownerReferences": [owner]},
        "spec": {"selectors": [{"cel": {"expression": expression}}]},
    }


def pools_of_values(specs: Mapping[str, str], driver: str) -> list[Object]:
    """`specs` are JSON, by the pool's name."""
    pools = []
    for name, text in specs.items():
        try:
            spec = json.loads(text)
        except ValueError:
            raise DriverError(f"the spec of pool {quote(name)} is not JSON; apply the chart again") from None
        metadata = {"name": name, "labels": {KEPT_LABEL: driver}}
        pools.append({"apiVersion": API_VERSION, "kind": "GPUPool", "metadata": metadata, "spec": spec})
    return pools


def keep(wanted: Sequence[Object], present: Sequence[Object], driver: str) -> tuple[Writes, list[str]]:
    """The writes, and the names that are taken by someone else's objects."""
    ours = [each for each in present if each["metadata"].get("labels", {}).get(KEPT_LABEL) == driver]
    theirs = {each["metadata"]["name"] for each in present} - {each["metadata"]["name"] for each in ours}
    taken = [each["metadata"]["name"] for each in wanted if each["metadata"]["name"] in theirs]
    return writes_for([each for each in wanted if each["metadata"]["name"] not in theirs], ours), taken
