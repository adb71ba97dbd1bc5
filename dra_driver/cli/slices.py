"""`dra-driver slices`"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dra_driver.cli.options import DriverName, Gates, Nodes, Output
from dra_driver.cli.output import show
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.names import DEFAULT_DRIVER, HOSTNAME_LABEL

if TYPE_CHECKING:
    from dra_driver.model.api.pool import GpuPool


def slices(
    *,
    node: Nodes,
    kubernetes: Annotated[str, typer.Option(metavar="VERSION", help="The cluster's version, such as 1.36.3.")],
    gates: Gates = "all",
    pool: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="GPUPools to apply. Can be repeated.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A label of the nodes.")] = None,
    driver_name: DriverName = DEFAULT_DRIVER,
    output: Output = "table",
) -> None:
    """Print the ResourceSlices that nodes with these GPUs would publish."""
    from dra_driver.model.kube.cluster import Features, parse_gates, parse_version
    from dra_driver.planning.gpu.layout import layout_for
    from dra_driver.planning.gpu.policy import pools_selecting
    from dra_driver.planning.slices.notes import limitations
    from dra_driver.planning.slices.offers import offer_for
    from dra_driver.planning.slices.resource_slices import resource_slices
    from dra_driver.sandbox.models import parse_gpus
    from dra_driver.sandbox.preview import discover, idle_views

    layout = layout_for(Features(parse_version(kubernetes), parse_gates(gates)))
    pools = [each for path in pool or () for each in _read_pools(path)]
    items = []
    for number, gpus in enumerate(node):
        name = f"node-{number}"
        labels = {HOSTNAME_LABEL: name} | dict(map(_parse_label, label or ()))
        views = idle_views(discover(parse_gpus(gpus), name), labels, pools)
        offers = [offer_for(view, layout.abilities) for view in views]
        notes = [f"{view.gpu.name}: {note}" for view in views for note in limitations(view, layout)]
        notes += [
            f"{view.gpu.name}: GPUPool {each.metadata.name} is ignored, since {view.policy.pool} comes first"
            for view in views
            for each in pools_selecting(view.gpu, labels, pools)[1:]
        ]
        notes += [
            f"the nodeSelector of GPUPool {each.metadata.name} does not match; give the node labels with --label"
            for each in pools
            if not each.selects_node(labels)
        ]
        notes += [
            f"GPUPool {each.metadata.name} selects none of its GPUs"
            for each in pools
            if not any(each.selects_gpu(offer.gpu) for offer in offers)
        ]
        for note in notes:
            print(f"note: {name}: {note}", file=sys.stderr)
        items += resource_slices(offers, layout, driver=driver_name, node=name)
    headers = ["SLICE", "DEVICE", "TYPE", "PROFILE", "MEMORY", "SHAREABLE", "POOL"]
    show(output, {"apiVersion": "v1", "kind": "List", "items": items}, headers, _rows(items))


def _parse_label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise DriverError(f"cannot read the label {quote(text)}; write KEY=VALUE")
    return key, value


def _read_pools(path: Path) -> list["GpuPool"]:
    from dra_driver.cli.manifests.files import read_manifests
    from dra_driver.model.api.pool import GpuPool
    from dra_driver.model.common.decoding import decode

    try:
        found = [each for each in read_manifests(path) if isinstance(each, dict) and each.get("kind") == "GPUPool"]
        if not found:
            raise DriverError("holds no GPUPool")
        return [decode(GpuPool, each) for each in found]
    except DriverError as error:
        raise DriverError(f"{path}: {error}") from None


def _rows(items: list[dict[str, Any]]) -> Iterator[list[str]]:
    for item in items:
        for device in item["spec"].get("devices", ()):
            attributes = device["attributes"]
            kind = attributes["type"]["string"]
            profile = attributes.get("profile", {}).get("string", "")
            pool = attributes.get("pool", {}).get("string", "")
            shareable = "yes" if attributes["shareable"]["bool"] else ""
            memory = device.get("capacity", {}).get("memory", {}).get("value", "")
            if kind != "placeholder":
                yield [item["metadata"]["name"], device["name"], kind, profile, memory, shareable, pool]
