"""The commands. What they need is imported only when they run, so that help and completion are quick."""

import gc
import math
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dra_driver.cli.kubectl import options
from dra_driver.cli.kubectl.options import AllNamespaces, Context, Kubeconfig, Namespace, Output, node_names, pod_names
from dra_driver.cli.options import Version
from dra_driver.model.common.errors import DriverError, printable

_HELP = {"help_option_names": ["-h", "--help"]}
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, context_settings=_HELP)
top = typer.Typer(no_args_is_help=True, help="Show who holds the GPUs, and what they use.")
app.add_typer(top, name="top")

_TAKES_A_VALUE = {
    "--kubeconfig",
    "--context",
    "--namespace",
    "-n",
    "--selector",
    "-l",
    "--output",
    "-o",
    "--sort-by",
    "--from",
    "--to",
    "--by",
}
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
    selector: options.NodeLabels = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "table",
    watch: options.Watch = False,
    interval: options.Interval = 2,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Each node's GPUs: mode, health, and what is booked and used. -n lists only that namespace's tenants."""
    from dra_driver.cli.kubectl import cluster, reports, screen

    chosen = (name and name.removeprefix("node/"), selector, None if all_namespaces else namespace)
    take = partial(reports.top_node, cluster.Cluster(kubeconfig, context), *chosen)
    screen.show(output, partial(take, details=details, wide=output == "wide"), interval if watch else None)


@top.command("pod", help="Each pod that asks for GPUs, by owner: what it requested, was allocated and uses.")
@top.command("pods", hidden=True)
@top.command("job", help="The same for each owner of such pods: a Job, a Deployment, a PyTorchJob or any other.")
@top.command("jobs", hidden=True)
def top_pods(
    ctx: typer.Context,
    name: Annotated[str | None, typer.Argument(autocompletion=pod_names, help="Only this one.")] = None,
    *,
    selector: options.PodLabels = None,
    sort_by: options.SortBy = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "table",
    watch: options.Watch = False,
    interval: options.Interval = 2,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    from dra_driver.cli.kubectl import cluster, reports, screen

    found = cluster.Cluster(kubeconfig, context)
    take = partial(reports.top_pods, found, name, selector, None if all_namespaces else namespace or found.namespace)
    by_owner = (ctx.info_name or "").startswith("job")
    take = partial(take, by_owner=by_owner, wide=output == "wide", sort_by=sort_by)
    screen.show(output, take, interval if watch else None)


@app.command()
def why(
    pod: options.PodName,
    *,
    namespace: Namespace = None,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Why a pod waits, and the nearest request that would fit."""
    from dra_driver.cli.kubectl import cluster, reports, screen

    found = cluster.Cluster(kubeconfig, context)
    screen.show(output, partial(reports.why, found, pod, namespace or found.namespace))


@app.command()
def quota(
    name: Annotated[str | None, typer.Argument(help="Only the quota of this name.")] = None,
    *,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Only this namespace's quotas.")] = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)] = False,
    output: Output = "table",
    watch: options.Watch = False,
    interval: options.Interval = 2,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """What each team is guaranteed, uses, has borrowed and waits for."""
    from dra_driver.cli.kubectl import cluster, screen
    from dra_driver.cli.kubectl.quotas import quota_report

    take = partial(quota_report, cluster.Cluster(kubeconfig, context), name, None if all_namespaces else namespace)
    screen.show(output, take, interval if watch else None)


@app.command()
def doctor(
    *,
    selector: options.NodeLabels = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)] = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)] = False,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check the cluster and each GPU node, with a remedy for each fault. Exits with 1 if a check fails."""
    from dra_driver.cli.kubectl import cluster, reports, screen

    report, is_well = reports.doctor(cluster.Cluster(kubeconfig, context), selector, wide=output == "wide")
    screen.show(output, lambda: report)
    raise typer.Exit(0 if is_well else 1)


@app.command()
def selftest(
    *,
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", autocompletion=node_names, help="If absent, one on which most can be tried."),
    ] = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Where its pods run.")] = None,
    image: Annotated[str | None, typer.Option(help="In place of the driver's own.")] = None,
    timeout: Annotated[int, typer.Option(min=1, max=3600, help="Seconds for each mode.")] = 60,
    own_pod: Annotated[str | None, typer.Option(hidden=True)] = None,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run CUDA in a pod for each mode that a node offers, and check the results. Exits with 1 if a check fails."""
    from dra_driver.cli.kubectl import cluster
    from dra_driver.cli.kubectl.selftest import end_with_account, run_checks
    from dra_driver.cli.outcomes import report

    if node == "":
        raise typer.BadParameter("it is empty", param_hint="--node")
    gc.enable()  # it reads the cluster again and again
    found = cluster.Cluster(kubeconfig, context)
    if own_pod:
        end_with_account(found, own_pod)
    checks = run_checks(found, node and node.removeprefix("node/"), namespace or found.namespace, image, timeout)
    report("table" if output == "wide" else output, checks)


@app.command()
def cost(
    *,
    since: Annotated[
        str | None,
        typer.Option("--from", metavar="DATE", help="Bill the time from this day of UTC, such as 2026-11-01."),
    ] = None,
    until: Annotated[
        str | None, typer.Option("--to", metavar="DATE", help="The first day to leave out. If absent, up to now.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="WHAT", help="Add up the bill by namespace, pool, workload or label=KEY.")
    ] = None,
    selector: options.PodLabels = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Annotated[options.CostFormat, typer.Option("--output", "-o", help="How to print the result.")] = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """What workloads take and cost now, and what sharing saves. With --from or --by, the bill for a period."""
    from dra_driver.cli.kubectl import cluster, reports, screen
    from dra_driver.cli.kubectl.billing import show_bill

    is_bill = (since, until, by) != (None, None, None)
    if is_bill and selector is not None:
        raise DriverError("--selector works only on running pods; for a bill, use --by label=KEY")
    found = cluster.Cluster(kubeconfig, context)
    if is_bill:
        show_bill(found, output, since, until, "namespace" if by is None else by, None if all_namespaces else namespace)
    elif output == "csv":
        raise DriverError("-o csv is for a bill; add --from or --by")
    else:
        scope = None if all_namespaces else namespace or found.namespace
        screen.show(output, partial(reports.cost, found, selector, scope, wide=output == "wide"))


@app.command()
def rightsize(
    workload: Annotated[str | None, typer.Argument(metavar="[[KIND/]NAME]", help="All if absent.")] = None,
    *,
    percentile: Annotated[float, typer.Option(min=50, max=100, help="Of compute, for its request.")] = 95,
    buffer: Annotated[int, typer.Option(min=0, max=200, metavar="PERCENT", help="What is added on top.")] = 15,
    period: Annotated[str, typer.Option(metavar="TIME", help="How far to look back.")] = "7d",
    min_history: Annotated[str, typer.Option(metavar="TIME", help="No advice on less use than this.")] = "24h",
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Requests and limits for each workload, from what it has used."""
    from fractions import Fraction

    from dra_driver.cli.kubectl import cluster, reports, screen
    from dra_driver.model.api.rightsizing import Recipe, parse_period

    seconds = []
    for option, value in (("--period", period), ("--min-history", min_history)):
        try:
            seconds.append(parse_period(value))
        except ValueError as error:
            raise DriverError(f"{option}: {error}") from None
    if seconds[0] < seconds[1]:
        raise DriverError("--period is shorter than --min-history; lower that too")
    if math.isnan(percentile):
        raise DriverError("--percentile must be a number from 50 to 100")
    recipe = Recipe(Fraction(str(percentile)), Fraction(buffer, 100), seconds[0], seconds[1])
    found = cluster.Cluster(kubeconfig, context)
    scope = None if all_namespaces else namespace or found.namespace
    screen.show(output, partial(reports.rightsize, found, workload, scope, recipe, wide=output == "wide"))


@app.command()
def defrag(
    *,
    free: Annotated[
        str | None,
        typer.Option(
            metavar="WHAT",
            help="waiting, pod/NAMESPACE/NAME, gpu, node or a MIG profile. If absent, waiting or else gpu.",
        ),
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Evict the pods, one at a time.")] = False,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Apply this output of -o json, if it still holds.")
    ] = None,
    max_moves: Annotated[int, typer.Option(min=1, max=100, help="The most pods to evict.")] = 5,
    pause: Annotated[int, typer.Option(min=0, max=900, help="Seconds between moves.")] = 30,
    timeout: Annotated[int, typer.Option(min=1, max=1800, help="Seconds to wait for each replacement.")] = 300,
    in_windows: Annotated[
        bool, typer.Option("--in-windows", help="Leave a pool alone outside its maintenance windows.")
    ] = False,
    selector: options.NodeLabels = None,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Move only this namespace's pods.")] = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", hidden=True)] = False,
    output: Output = "table",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """The fewest moves that make room for a waiting pod, or free a GPU, a MIG profile or a node."""
    from dra_driver.cli.kubectl import cluster, screen
    from dra_driver.cli.kubectl.defrag import Mover, other_hold, read_plan, read_search
    from dra_driver.cli.kubectl.snapshots import nodes_with
    from dra_driver.views.defrag import plan_for

    if plan and (free or not apply):
        raise DriverError("--plan goes with --apply, and names its own goal in place of --free")
    found = cluster.Cluster(kubeconfig, context)
    nodes = nodes_with(found, selector)
    scope = None if all_namespaces else namespace
    if hold := other_hold(found):
        found.warn(hold)
    read = partial(read_search, found, max_moves, nodes, scope, in_windows=in_windows)
    chosen = read_plan(plan) if plan else plan_for(read(), free)
    if len(chosen.moves) > max_moves:
        raise DriverError(f"the plan has {len(chosen.moves)} moves; raise --max-moves")
    hint = ["", "Add --apply to evict them."] if chosen.moves and not apply else []
    screen.show(output, lambda: screen.Report(chosen.as_json, lambda _: [*chosen.lines(), *hint]))
    if apply and chosen.moves:
        gc.enable()  # it reads the cluster again for each move
        Mover(found, read, chosen, pause, timeout).run()


@app.command()
def cordon(
    targets: options.Gpus = None,
    *,
    reason: options.Reason = None,
    selector: options.NodeLabels = None,
    dry_run: options.DryRun = "none",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Keep new pods off GPUs, with their shares and partitions. Running pods stay."""
    from dra_driver.cli.kubectl import cluster
    from dra_driver.cli.kubectl.maintenance import cordons

    found = cluster.Cluster(kubeconfig, context)
    cordons.cordon(found, cordons.find_gpus(found, targets or (), selector), reason, dry_run, detach=False)


@app.command()
def uncordon(
    targets: options.Gpus = None,
    *,
    selector: options.NodeLabels = None,
    dry_run: options.DryRun = "none",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Put GPUs back into service, also those that remediation has given up on."""
    from dra_driver.cli.kubectl import cluster
    from dra_driver.cli.kubectl.maintenance import cordons

    found = cluster.Cluster(kubeconfig, context)
    cordons.uncordon(found, cordons.find_gpus(found, targets or (), selector), dry_run)


@app.command()
def drain(
    targets: options.Gpus = None,
    *,
    reason: options.Reason = None,
    force: Annotated[bool, typer.Option("--force", help="Also evict pods that have no controller.")] = False,
    ignore_daemonsets: Annotated[bool, typer.Option("--ignore-daemonsets", help="Leave their pods running.")] = False,
    delete_emptydir_data: Annotated[
        bool, typer.Option("--delete-emptydir-data", help="Also evict pods that would lose an emptyDir.")
    ] = False,
    disable_eviction: Annotated[
        bool, typer.Option("--disable-eviction", help="Delete the pods, whatever their PodDisruptionBudgets say.")
    ] = False,
    grace_period: Annotated[int, typer.Option(metavar="SECONDS", help="For each pod. If negative, its own.")] = -1,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="When to give up, such as 5m. With 0s, never.")] = "0s",
    skip_wait_for_delete_timeout: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="Do not wait for a pod that should have ended that long ago.")
    ] = 0,
    pod_selector: Annotated[str | None, typer.Option(help="Evict only the pods with these labels.")] = None,
    selector: options.NodeLabels = None,
    dry_run: options.DryRun = "none",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Cordon GPUs, evict their pods within their disruption budgets, and have the plugin let go of them."""
    from dra_driver.cli.kubectl import cluster
    from dra_driver.cli.kubectl.maintenance import cordons
    from dra_driver.cli.kubectl.maintenance.drain import Drainer
    from dra_driver.planning.maintenance.drain import DrainRules

    seconds = options.seconds_of(timeout)
    gc.enable()  # it reads the cluster again and again
    found = cluster.Cluster(kubeconfig, context)
    gpus = cordons.find_gpus(found, targets or (), selector)
    cordons.cordon(found, gpus, reason, dry_run, detach=True)
    drainer = Drainer(
        found,
        gpus,
        DrainRules(force, ignore_daemonsets, delete_emptydir_data),
        cause="an administrator drains its GPU" + (f": {reason}" if reason else ""),
        dry_run=dry_run,
        timeout=seconds or math.inf,
        grace_seconds=None if grace_period < 0 else grace_period,
        pod_labels=pod_selector,
        disable_eviction=disable_eviction,
        skip_wait_seconds=skip_wait_for_delete_timeout or math.inf,
    )
    drainer.run()


@app.command("suspend", help="Move a pod's GPU memory to the host now. Its next CUDA call resumes it.")
@app.command("resume", help="Bring a suspended pod's GPU memory back now, ahead of its next CUDA call.")
def suspend_or_resume(
    ctx: typer.Context,
    pod: options.PodName,
    *,
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="How long to wait for that. With 0s, not at all.")
    ] = "2m",
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    from dra_driver.cli.kubectl import cluster
    from dra_driver.cli.kubectl.maintenance.suspend import PodShares

    seconds = options.seconds_of(timeout)
    gc.enable()  # it reads the usage again and again
    found = cluster.Cluster(kubeconfig, context)
    shares = PodShares(found, namespace or found.namespace, pod, seconds)
    (shares.suspend if ctx.info_name == "suspend" else shares.resume)()


@app.command()
def bundle(
    file: Annotated[Path | None, typer.Argument(help="If absent, gpu-bundle-DATE-TIME.tar.gz.")] = None,
    *,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", help="Take logs and files only from the nodes with these labels.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Write one archive for a bug report. It holds no Secret, and no value of a pod's environment."""
    from dra_driver.cli.kubectl import cluster
    from dra_driver.cli.kubectl.bundle import write_bundle
    from dra_driver.cli.kubectl.snapshots import nodes_with

    found = cluster.Cluster(kubeconfig, context)
    path, missing = write_bundle(found, file, nodes_with(found, selector))
    for line in missing:
        found.warn(f"not collected: {line}")
    print(printable(f"Wrote {path}"))


def commands_first(arguments: Sequence[str]) -> list[str]:
    """As with kubectl, options may come before the command."""
    words = list[str]()
    flags = list[str]()
    rest = list(arguments)
    while rest and words[-1:] in ([], ["top"]):
        word = rest.pop(0)
        (flags if word.startswith("-") else words).append(word)
        if word in _TAKES_A_VALUE and rest:
            flags.append(rest.pop(0))
    # kubectl also takes -o=json.
    return [*words, *(it[:2] + it[3:] if it[:2] in _TAKES_A_VALUE and it[2:3] == "=" else it for it in flags + rest)]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # at once, though other threads wait for the API server
    # Hundreds of thousands of objects are made and kept, and looking for cycles among them would double the time.
    gc.disable()
    try:
        app(commands_first(sys.argv[1:]), prog_name=_NAME)
    except (DriverError, OSError) as error:
        sys.exit(f"error: {printable(str(error))}")
