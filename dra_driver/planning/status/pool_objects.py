"""The objects that the controller keeps: a DeviceClass for each pool, and the pools in the chart's values."""

import json
from collections.abc import Iterable, Mapping

from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.names import API_GROUP, API_VERSION, pool_class_name
from dra_driver.model.common.objects import Object
from dra_driver.planning.slices.publishing import Writes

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


def keep(wanted: Iterable[Object], present: Iterable[Object], driver: str) -> tuple[Writes, list[str]]:
    """The writes, and the names that are taken by someone else's objects."""

    def is_ours(each: Object) -> bool:
        return bool(each["metadata"].get("labels", {}).get(KEPT_LABEL) == driver)

    by_name = {each["metadata"]["name"]: each for each in present}
    create = []
    update = []
    taken = []
    for each in wanted:
        name = each["metadata"]["name"]
        old = by_name.pop(name, None)
        owners = {key: value for key, value in each["metadata"].items() if key == "ownerReferences"}
        if old is None:
            create.append(each)
        elif not is_ours(old):
            taken.append(name)
        elif (old["metadata"] | owners, each["spec"]) != (old["metadata"], old.get("spec")):
            new = old | {"metadata": old["metadata"] | owners, "spec": each["spec"]}
            update.append({"apiVersion": each["apiVersion"], "kind": each["kind"]} | new)
    return Writes(tuple(create), tuple(update), tuple(name for name, old in by_name.items() if is_ours(old))), taken
