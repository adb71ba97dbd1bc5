"""`dra-driver selftest`"""

import sys
from math import inf
from pathlib import Path
from typing import Annotated

import typer

from dra_driver.cli.node import HostRoot, Root, driver_roots
from dra_driver.cli.options import PLUGINS, DriverName, Output
from dra_driver.model.common.names import DEFAULT_DRIVER


def selftest(
    *,
    driver_root: Root = None,
    host_root: HostRoot = Path("/"),
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Run the checks whose names begin so. Can be repeated.")
    ] = None,
    gpu: Annotated[list[int] | None, typer.Option(metavar="INDEX", help="Use only this GPU. Can be repeated.")] = None,
    disruptive: Annotated[
        bool, typer.Option("--disruptive", help="Also try MIG, compute mode and time slices, and raise an XID.")
    ] = False,
    time_limit: Annotated[
        float | None, typer.Option(min=1, metavar="SECONDS", help="Skip the checks that are left after this long.")
    ] = None,
    driver_name: DriverName = DEFAULT_DRIVER,
    plugins_dir: Annotated[
        Path, typer.Option(help="Where a plugin on this node has its records. GPUs with claims are left alone.")
    ] = PLUGINS,
    output: Output = "table",
) -> None:
    """Prepare claims on this machine's idle GPUs, run CUDA in them, and check the results. It needs no cluster."""
    import structlog

    from dra_driver.cli.outcomes import report
    from dra_driver.selftest.runner import RunOptions, run_checks

    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    options = RunOptions(
        roots=driver_roots(driver_root, host_root, None),
        plugin_state=plugins_dir / driver_name,
        only=only or (),
        gpus=gpu or (),
        disruptive=disruptive,
        seconds=time_limit or inf,
    )
    report(output, run_checks(options))
