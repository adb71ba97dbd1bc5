"""The GPU time that three teams get with borrowing and with fixed quotas, on a trace in Alibaba's 2023 format.

The queue's planner and the webhook's check are the driver's. The scheduler, the nodes and the clock are simulated.
A pod wants its GPUs from its creation to its deletion in the trace, and the time that it waits is lost. A pod that is
preempted is made again at once. A fraction of a GPU books that part of its compute, and only compute has a quota.
"""

import argparse
import csv
import random
from collections import Counter
from math import ceil
from pathlib import Path
from typing import NamedTuple

from dra_driver.views.text import table
from tests.support.manifests import request, share
from tests.support.queueing import QueuedCluster
from tests.support.teams import TEAMS, gpu_quota

NODE_GPUS = 8
BY_QOS = {"LS": "a", "BE": "b"}


class TracePod(NamedTuple):
    team: str
    percent: int
    start: int
    end: int


def read(path, teams):
    """The trace names no teams. `teams` is `qos`, or the seed by which each pod gets one at random."""
    chance = random.Random(teams)
    with path.open(newline="") as file:
        rows = [each for each in csv.DictReader(file) if int(each["num_gpu"])]
    return [
        TracePod(
            BY_QOS.get(row["qos"], "c") if teams == "qos" else chance.choice(TEAMS),
            int(row["num_gpu"]) * ceil(int(row["gpu_milli"]) / 10),
            int(row["creation_time"]),
            int(row["deletion_time"]),
        )
        for row in rows
        if int(row["creation_time"]) < int(row["deletion_time"])
    ]


def replay(pods, gpus, *, borrows):
    """GPU-hours that were served, those of them that ended in a preemption, and how many pods were preempted."""
    part = {"compute": 100 * gpus // len(TEAMS)}
    cluster = QueuedCluster(*(gpu_quota(team, None if borrows else part, part) for team in TEAMS))
    for number in range(gpus // NODE_GPUS):
        cluster.add_node(f"n{number}", f"h100:{NODE_GPUS}", preemption={"enabled": borrows})
    names = {}
    hours = Counter()
    preempted = []

    def make(number):
        pod = pods[number]
        names[number] = f"{number}-{len(preempted)}"
        asked = request(count=pod.percent // 100) if pod.percent >= 100 else share("1Gi", pod.percent)
        cluster.add(names[number], asked, team=pod.team)

    events = sorted(
        (moment, is_start, n) for n, it in enumerate(pods) for moment, is_start in ((it.start, 1), (it.end, 0))
    )
    began = cluster.now
    for (moment, is_start, number), (following, _, _) in zip(events, [*events[1:], events[-1]], strict=True):
        cluster.now = max(cluster.now, began + moment)
        if is_start:
            make(number)
        else:
            cluster.end(names.pop(number))
        if following == moment:
            continue
        cluster.settle()
        while cluster.evicted:
            preempted.append(cluster.evicted.pop().name)
            make(int(preempted[-1].partition("-")[0]))
            if not cluster.evicted:
                cluster.settle()
        for name in cluster.running:
            hours[name] += pods[int(name.partition("-")[0])].percent / 100 * (following - moment) / 3600
    return hours.total(), sum(hours[name] for name in preempted), len(preempted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=Path, required=True)
    parser.add_argument("--gpus", type=int, nargs="+", default=[48], help="each a multiple of 24")
    parser.add_argument("--teams", nargs="+", default=["1", "qos"], help="qos, or a seed")
    arguments = parser.parse_args()
    rows = []
    for gpus in arguments.gpus:
        for teams in arguments.teams:
            pods = read(arguments.pods, teams)
            wanted = sum(each.percent / 100 * (each.end - each.start) / 3600 for each in pods)
            fixed, _, _ = replay(pods, gpus, borrows=False)
            served, cut_short, preempted = replay(pods, gpus, borrows=True)
            hours = (f"{each:.0f}" for each in (wanted, fixed, served))
            rows.append((gpus, teams, *hours, f"{served / fixed - 1:+.1%}", preempted, f"{cut_short:.0f}"))
    headers = ["GPUS", "TEAMS", "WANTED", "FIXED", "BORROWING", "GAIN", "PREEMPTED", "THEIR HOURS"]
    print(*table(headers, rows), sep="\n")


if __name__ == "__main__":
    main()
