"""The commands. What they need is imported only when they run, so that help and completion are quick."""

import gc
import signal
import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from dra_driver.cli.kubectl.options import (
    AllNamespaces,
    Context,
    Interval,
    Kubeconfig,
    Namespace,
    NodeLabels,
    Output,
    PodLabels,
    Watch,
    node_names,
    pod_names,
)
from dra_driver.cli.options import Version
from dra_driver.model.errors import DriverError, printable

_HELP = {"help_option_names": ["-h", "--help"]}
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, context_settings=_HELP)
top = typer.Typer(no_args_is_help=True, help="Show who holds the GPUs, and what they use.")
app.add_typer(top, name="top")

_TAKES_A_VALUE = {"--kubeconfig", "--context", "--namespace", "-n", "--selector", "-l", "--output", "-o"}
_NAME = "kubectl gpu"


@app.callback()
def _options(_version: Version = False) -> None:
    """Who holds which GPU, why a pod waits, and what it costs."""


@top.command("node")
@top.command("nodes", hidden=True)
def top_node(
    name: Annotated[str | None, typer.Argument(autocompletion=node_names, help="Only this node.")] = None,
    *,
    details: Annotated[bool, typer.Option("--details", "-d", help="Draw each GPU, and list its tenants.")] = False,
    selector: NodeLabels = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "table",
    watch: Watch = False,
    interval: Interval = 2,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Each node's GPUs: mode, health, and what is booked and used. -n lists only that namespace's tenants."""
    from dra_driver.cli.kubectl import cluster, pictures, screen

    chosen = (name and name.removeprefix("node/"), selector, None if all_namespaces else namespace)
    take = partial(pictures.top_node, cluster.Cluster(kubeconfig, context), *chosen)
    screen.show(output, partial(take, details=details, wide=output == "wide"), interval if watch else None)


@top.command("pod", help="Each pod that asks for GPUs, by owner: what it requested, was allocated and uses.")
@top.command("pods", hidden=True)
@top.command("job", help="The same for each owner of such pods: a Job, a Deployment, a PyTorchJob or any other.")
@top.command("jobs", hidden=True)
def top_pods(
    ctx: typer.Context,
    name: Annotated[str | None, typer.Argument(autocompletion=pod_names, help="Only this one.")] = None,
    *,
    selector: PodLabels = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "table",
    watch: Watch = False,
    interval: Interval = 2,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    from dra_driver.cli.kubectl import cluster, pictures, screen

    found = cluster.Cluster(kubeconfig, context)
    take = partial(pictures.top_pods, found, name, selector, None if all_namespaces else namespace or found.namespace)
    by_owner = (ctx.info_name or "").startswith("job")
    screen.show(output, partial(take, by_owner=by_owner, wide=output == "wide"), interval if watch else None)


@app.command()
def why(
    pod: Annotated[str, typer.Argument(autocompletion=pod_names, help="The pod's name.")],
    *,
    namespace: Namespace = None,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Why a pod waits, and the nearest request that would fit."""
    from dra_driver.cli.kubectl import cluster, pictures, screen

    found, name = cluster.Cluster(kubeconfig, context), pod.removeprefix("pod/").removeprefix("pods/")
    if not name:
        raise typer.BadParameter("it is empty", param_hint="POD")
    screen.show(output, partial(pictures.why, found, name, namespace or found.namespace))


@app.command()
def doctor(
    *,
    selector: NodeLabels = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)] = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)] = False,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check the cluster and each GPU node, with a remedy for each fault. Exits with 1 if a check fails."""
    from dra_driver.cli.kubectl import cluster, pictures, screen

    picture, is_well = pictures.doctor(cluster.Cluster(kubeconfig, context), selector, wide=output == "wide")
    screen.show(output, lambda: picture)
    raise typer.Exit(0 if is_well else 1)


@app.command()
def cost(
    *,
    selector: PodLabels = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """The hourly rate by namespace and workload, what of it is idle, and the saving against whole GPUs."""
    from dra_driver.cli.kubectl import cluster, pictures, screen

    found = cluster.Cluster(kubeconfig, context)
    scope = None if all_namespaces else namespace or found.namespace
    screen.show(output, partial(pictures.cost, found, selector, scope, wide=output == "wide"))


def commands_first(arguments: Sequence[str]) -> list[str]:
    """As with kubectl, options may come before the command."""
    words, options, rest = list[str](), list[str](), list(arguments)
    while rest and words[-1:] in ([], ["top"]):
        word = rest.pop(0)
        (options if word.startswith("-") else words).append(word)
        if word in _TAKES_A_VALUE and rest:
            options.append(rest.pop(0))
    # kubectl also takes -o=json.
    return [*words, *(it[:2] + it[3:] if it[:2] in _TAKES_A_VALUE and it[2:3] == "=" else it for it in options + rest)]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # at once, though other threads wait for the API server
    # Hundreds of thousands of objects are made and kept, and looking for cycles among them would double the time.
    gc.disable()
    try:
        app(commands_first(sys.argv[1:]), prog_name=_NAME)
    except (DriverError, OSError) as error:
        sys.exit(f"error: {printable(str(error))}")
