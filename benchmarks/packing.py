"""LeastFragmentation beside FGD and BestFit at several loads, by the replays of `dra-driver simulate`."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from dra_driver.views.simulation.departures import allocated_time
from dra_driver.views.simulation.replay import replay
from dra_driver.views.simulation.trace import read_nodes, read_pods, read_timed_pods
from dra_driver.views.text import table

LOADS = (80, 90, 95, 100, 130)
OURS = "LeastFragmentation"


def staying(nodes, pods, policy, seed):
    """The pods of a lower load are the first of those of the highest, so one replay serves all."""
    course = {round(each.load, 6): each.allocation for each in replay(nodes, pods, LOADS[-1], policy, seed)}
    return [course[load] for load in LOADS]


def ending(nodes, pods, policy, seed):
    return [allocated_time(nodes, pods, load, policy, seed) for load in LOADS]


def rows(workers, name, run, others, seeds):
    """Ours in percent. For each other policy, the ratio and the lead in points: of the means, and in the worst seed."""
    results = {policy: [*zip(*workers.map(partial(run, policy), seeds), strict=True)] for policy in (OURS, *others)}
    yield [name, OURS, *(f"{fmean(each):.2f}%" for each in results[OURS])]
    for policy in others:
        cells = []
        for ours, theirs in zip(results[OURS], results[policy], strict=True):
            leads = [own - other for own, other in zip(ours, theirs, strict=True)]
            cells.append(f"{fmean(ours) / fmean(theirs):.4f} x {fmean(leads):+.2f} ({min(leads):+.2f})")
        yield [name, f"against {policy}", *cells]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    parser.add_argument("--nodes", type=Path, required=True, metavar="CSV")
    parser.add_argument("--pods", type=Path, required=True, nargs="+", metavar="CSV")
    parser.add_argument("--seeds", type=int, nargs=2, default=[42, 51], metavar=("FIRST", "LAST"))
    parser.add_argument("--departures", action="store_true", help="Pods end, by the times in their lists.")
    options = parser.parse_args()
    nodes = read_nodes(options.nodes.read_text())
    seeds = range(options.seeds[0], options.seeds[1] + 1)
    run, read = (ending, read_timed_pods) if options.departures else (staying, read_pods)
    others = ["FGD", "BestFit"] if options.departures else ["FGD"]
    lines = []
    with ProcessPoolExecutor() as workers:
        for path in options.pods:
            lines += rows(workers, path.stem, partial(run, nodes, read(path.read_text())), others, seeds)
    print(*table(["PODS", "POLICY", *(f"{load}% LOAD" for load in LOADS)], lines), sep="\n")


if __name__ == "__main__":
    main()
