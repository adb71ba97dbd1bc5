"""`dra-driver validate`"""

from pathlib import Path
from typing import Annotated

import typer

from dra_driver.cli.options import DriverName, Gates
from dra_driver.model.common.errors import DriverError, printable
from dra_driver.model.common.names import DEFAULT_DRIVER


def validate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Manifests, directories of them, or -.")],
    driver_name: DriverName = DEFAULT_DRIVER,
    gates: Gates = "all",
) -> None:
    """Check claims, their parameters and GPUPools without a cluster. Exits with 1 on any error."""
    from dra_driver.cli.manifests.files import describe, manifest_files, read_manifests
    from dra_driver.model.kube.cluster import parse_gates
    from dra_driver.planning.webhooks.validation import check_manifest

    failed = False
    enabled = parse_gates(gates)
    for path in manifest_files(files):
        name = printable(str(path))
        try:
            manifests = read_manifests(path)
        except DriverError as error:
            print(f"{name}: error: {error}")
            failed = True
            continue
        valid = True
        for number, manifest in enumerate(manifests, start=1):
            for problem in check_manifest(manifest, driver_name, enabled):
                print(f"{name}: {'warning' if problem.warning else 'error'}: {describe(manifest, number)}: {problem}")
                valid &= problem.warning
        if valid:
            print(f"{name}: ok ({len(manifests)} object{'s' * (len(manifests) != 1)})")
        failed |= not valid
    raise typer.Exit(int(failed))
