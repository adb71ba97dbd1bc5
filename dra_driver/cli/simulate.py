"""`dra-driver simulate`"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from dra_driver.cli.kubectl.options import Context, Kubeconfig
from dra_driver.cli.options import Output
from dra_driver.cli.output import show
from dra_driver.model.common.errors import DriverError, quote, suggest

if TYPE_CHECKING:
    from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests

_T = TypeVar("_T")


def simulate(
    *,
    nodes: Annotated[
        Path | None, typer.Option(metavar="CSV", help="With the columns cpu_milli, memory_mib and gpu.")
    ] = None,
    pods: Annotated[
        Path | None, typer.Option(metavar="CSV", help="With cpu_milli, memory_mib, num_gpu and gpu_milli.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Take the nodes or pods that no file gives from a cluster.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    load: Annotated[int, typer.Option(min=1, max=1000, help="What the pods ask for, in percent of all GPUs.")] = 130,
    departures: Annotated[
        bool, typer.Option("--departures", help="Pods come and go at their creation_time and deletion_time.")
    ] = False,
    policy: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Can be repeated. All if absent.")] = None,
    seeds: Annotated[str, typer.Option(metavar="FIRST-LAST", help="A run for each. Or one number.")] = "42",
    plot: Annotated[Path | None, typer.Option(metavar="SVG", help="Also draw the course of the runs.")] = None,
    output: Output = "table",
) -> None:
    """Replay a trace or a cluster's pods, and report how much of the GPUs each placement policy allocates."""
    from dra_driver.views.simulation import plot as plotting
    from dra_driver.views.simulation.departures import allocated_time
    from dra_driver.views.simulation.replay import POLICIES, mean_of, replay
    from dra_driver.views.simulation.trace import read_nodes, read_pods, read_timed_pods

    for name in policy or ():
        if name not in POLICIES:
            raise DriverError(f"there is no policy {quote(name)}; {suggest(name, POLICIES)}")
    if live == bool(nodes and pods):
        raise DriverError("give --nodes and --pods, or --live in place of one or both")
    if plot and plot.suffix.lower() != ".svg":
        raise DriverError(f"the plot is an SVG picture, so {plot} must end in .svg")
    if departures and (plot or not pods):
        raise DriverError("--departures needs the times in --pods, and draws no --plot")
    chosen = _parse_seeds(seeds)
    available, requests = _live_trace(kubeconfig, context) if live else ([], [])
    available = _read(nodes, read_nodes) if nodes else available
    timed = _read(pods, read_timed_pods) if pods and departures else []
    if departures:
        requests = [each.requests for each in timed]
    elif pods:
        requests = _read(pods, read_pods)
    if not available:
        raise DriverError("no node of the cluster offers GPUs; kubectl gpu doctor says why")
    if not any(pod.gpus for pod in requests):
        raise DriverError("no pod of the cluster asks for GPUs; give some with --pods")
    names = policy or [*POLICIES]
    if departures:
        _show_times(output, _runs(partial(allocated_time, available, timed, load), names, chosen))
        return
    runs = _runs(partial(replay, available, requests, load), names, chosen)
    means = {name: [mean_of(step) for step in zip(*courses.values(), strict=True)] for name, courses in runs.items()}
    reports: list[dict[str, Any]] = [
        {
            "policy": name,
            "allocation": means[name][-1].allocation,
            "fragmentation": means[name][-1].fragmentation,
            "runs": [{"seed": seed, **each[-1]._asdict()} for seed, each in courses.items()],
        }
        for name, courses in runs.items()
    ]
    rows = ([it["policy"], f"{it['allocation']:.2f}%", f"{it['fragmentation']:.2f}%"] for it in reports)
    show(output, reports[0] if len(reports) == 1 else reports, ["POLICY", "ALLOCATION", "FRAGMENTATION"], rows)
    if plot:
        plot.write_text(plotting.plot(means))


def _runs(run: Callable[[str, int], _T], policies: Sequence[str], seeds: range) -> dict[str, dict[int, _T]]:
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor() as workers:
        started = {name: workers.map(partial(run, name), seeds) for name in policies}
        return {name: dict(zip(seeds, results, strict=True)) for name, results in started.items()}


def _show_times(output: Output, runs: Mapping[str, Mapping[int, float]]) -> None:
    reports: list[dict[str, Any]] = [
        {
            "policy": name,
            "gpuTime": sum(times.values()) / len(times),
            "runs": [{"seed": seed, "gpuTime": each} for seed, each in times.items()],
        }
        for name, times in runs.items()
    ]
    rows = ([it["policy"], f"{it['gpuTime']:.2f}%"] for it in reports)
    show(output, reports[0] if len(reports) == 1 else reports, ["POLICY", "GPU TIME"], rows)


def _live_trace(kubeconfig: str | None, context: str | None) -> "tuple[list[NodeAvailable], list[PodRequests]]":
    from dra_driver.cli.kubectl.cluster import Cluster, driver_of
    from dra_driver.cli.kubectl.snapshots import read_pods, read_snapshot
    from dra_driver.views.simulation.trace import of_cluster

    cluster = Cluster(kubeconfig, context)
    return of_cluster(replace(read_snapshot(cluster, driver_of(cluster.devices())), pods=read_pods(cluster)))


def _parse_seeds(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    seeds = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not 0 < len(seeds) <= 1000:
        raise DriverError(
            f"cannot read {quote(text)} as seeds; write one number, or a range of up to 1000 such as 42-51"
        )
    return seeds


def _read(path: Path, parse: Callable[[str], _T]) -> _T:
    try:
        raw = path.read_bytes()
        # Only digits and the columns' names are read, which every 8-bit encoding spells alike.
        return parse(raw.decode(json.detect_encoding(raw), errors="replace"))
    except DriverError as error:
        raise DriverError(f"{path}: {error}") from None
