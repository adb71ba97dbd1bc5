"""`dra-driver simulate-gpus`"""

from pathlib import Path
from typing import Annotated

import typer


def simulate_gpus(
    gpus: Annotated[str, typer.Argument(help="Such as h100:2,a100-40+mig:1.")],
    *,
    driver_root: Annotated[Path, typer.Option(help="The directory to make.")],
    node_name: Annotated[str, typer.Option(envvar="NODE_NAME", help="The GPUs' UUIDs follow from it.")],
) -> None:
    """Make a driver root with simulated GPUs on a real node. Needs root. Changes nothing if it is there already."""
    from dra_driver.sandbox.driver_root import install_on_node
    from dra_driver.sandbox.models import parse_gpus

    made = install_on_node(driver_root, parse_gpus(gpus), seed=node_name)
    print(f"{'Made' if made else 'Kept'} the simulated GPUs {gpus} in {driver_root}")
