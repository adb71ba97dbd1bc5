import sys

import typer

from dra_driver.cli import controller, convert, node, sandbox, selftest, simulate, slices, usage, validate
from dra_driver.cli.options import Version
from dra_driver.model.common.errors import DriverError, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("node")(node.node)
app.command("mps-supervisor")(node.mps_supervisor)
app.command("controller")(controller.controller)
app.command("validate")(validate.validate)
app.command("convert")(convert.convert)
app.command("slices")(slices.slices)
app.command("usage")(usage.usage)
app.command("selftest")(selftest.selftest)
app.command("simulate")(simulate.simulate)
app.command("simulate-gpus")(sandbox.simulate_gpus)
app.add_typer(sandbox.app, name="sandbox")


@app.callback()
def _options(_version: Version = False) -> None:
    """Whole GPUs, time-slicing, MPS and on-demand MIG for Kubernetes, through Dynamic Resource Allocation."""


def main() -> None:
    try:
        app(prog_name="dra-driver")
    except (DriverError, OSError) as error:
        sys.exit("error: " + "\n".join(map(printable, str(error).expandtabs().split("\n"))))
