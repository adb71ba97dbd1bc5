"""What the limiter costs, and how closely tenants get their shares, on the simulated GPU. `make bench-limiter` runs it.

The exit status is 1 if a figure misses its target.
"""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.limiter import SimulatedRig, compile_c

ROUNDS, SECONDS, POINTS = 9, 10, 5


class Load(NamedTuple):
    """One process for each of `kernels`."""

    kernels: str
    request: int
    due: int | None
    """None for one that leaves gaps, and so cannot use all of its share."""
    limit: int = 0
    qos: str = "medium"
    gpu: int = 0


CONTESTS = {
    "short against long": [Load("short", 25, 25), Load("long", 75, 75)],
    "long against short": [Load("long", 25, 25), Load("short", 75, 75)],
    "both mixed": [Load("mixed", 25, 25), Load("mixed", 75, 75)],
    "graphs against mixed": [Load("graphs", 25, 25), Load("mixed", 75, 75)],
    "three processes against one": [Load("short long mixed", 25, 25), Load("mixed", 75, 75)],
    "long against stepwise": [Load("long", 25, 25), Load("stepwise", 75, None)],
    "stepwise against long": [Load("stepwise", 25, 25), Load("long", 75, 75)],
    "alone": [Load("mixed", 25, 25)],
    "four tenants": [Load("long", 10, 10), Load("short", 20, 20), Load("graphs", 30, 30), Load("mixed", 40, 40)],
    "lent by QoS": [Load("mixed", 10, 10, 100, "low"), Load("mixed", 10, 60, 100, "high"), Load("short", 30, 30)],
    "best effort": [Load("mixed", 0, 40, 100), Load("mixed", 60, 60)],
    "never waits, against mixed": [Load("endless", 25, 25), Load("mixed", 75, 75)],
    "overlaps host work, at 100": [Load("overlapping", 100, 100)],
    "overlaps host work, at 75": [Load("overlapping", 75, 75)],
}
BY_DEFAULT = {
    "25 against 75": [Load("mixed", 25, 25), Load("mixed", 75, 75)],
    "90 against none": [Load("short", 90, 90), Load("long", 0, 10)],
    "none against 60": [Load("endless", 0, 40), Load("graphs", 60, 60)],
    "25 against none": [Load("mixed", 25, 50), Load("mixed", 0, 50)],
    "three processes against 50": [Load("short long mixed", 0, 50), Load("mixed", 50, 50)],
    "beside an idle 90": [Load("mixed", 10, 100), Load("", 90, 0)],
    "a light 10 against none": [Load("light", 10, None), Load("long", 0, 90)],
    "bursts of a 90 against none": [Load("bursts", 90, None), Load("long", 0, 83)],
    "four tenants": CONTESTS["four tenants"],
    "ranks at 10 and 25, against 90 and 75": [
        *(Load("rank", 10, 10), Load("long", 90, 90)),
        *(Load("rank", 25, None, gpu=1), Load("long", 75, 75, gpu=1)),
    ],
}
RANKS = [
    "rank",
    "rank-without-nccl",
    "rank-that-never-waits",
    "rank-that-seldom-waits",
    "rank-with-long-steps",
    "rank-with-short-steps",
]
USEFUL = 0.8


@contextmanager
def tenants_rig():
    with tempfile.TemporaryDirectory() as directory, SimulatedRig(Path(directory), "h100:2") as rig:
        source = Path(__file__).with_name("tenant.c")
        rig.program = compile_c(rig.directory / "tenant", source, "-O2", rig.libraries / "libcuda.so.1")
        rig.start_throttler()
        yield rig


def costs():
    """They take turns, so that a change in the machine's speed falls on all alike."""
    with tenants_rig() as rig:
        environments = {
            "none": {"LD_LIBRARY_PATH": str(rig.libraries)},
            "memory": rig.container(rig.share(4096, yields=True)),
            "suspendable": rig.container(rig.share(4096, yields=True, margin_mib=256)),
            "measured": rig.container(rig.share(4096, request=50, yields=True, device=rig.uuids[1])),
            "compute": rig.container(rig.share(4096, request=99, limit=99)),
        }
        environments["suspendable"]["CUDA_VISIBLE_DEVICES"] = "0"
        environments["measured"]["CUDA_VISIBLE_DEVICES"] = "1"
        rig.share(request=50, yields=True, device=rig.uuids[1])
        runs = {name: [] for name in environments}
        for _ in range(ROUNDS):
            for name, environment in environments.items():
                runs[name].append(
                    list(map(float, subprocess.check_output([rig.program, "calls"], env=environment).split()))
                )
    least = {name: [min(column) for column in zip(*rows, strict=True)] for name, rows in runs.items()}
    print(f"{'Nanoseconds, least of ' + str(ROUNDS):<34} without    with   added  target")
    for label, name, column, target in (
        ("any other call", "memory", 5, 10),
        ("any other call, with suspending", "suspendable", 5, 10),
        ("launch", "memory", 0, 100),
        ("launch, with suspending", "suspendable", 0, 100),
        ("launch, beside a booking", "measured", 0, 100),
        ("launch, compute enforced", "compute", 0, 1000),
        ("allocation and its free", "memory", 1, 1000),
        ("the same, with suspending", "suspendable", 1, 10_000),
        ("asynchronous allocation and free", "memory", 2, 1000),
        ("the same, with suspending", "suspendable", 2, 10_000),
        ("wait, beside a pool", "memory", 3, 100),
        ("launch of a graph that allocates", "memory", 4, 100),
    ):
        without, within = least["none"][column], least[name][column]
        print(f"{label:<34}{without:8.0f}{within:8.0f}{within - without:8.0f}{target:8}")
        yield within - without <= target


def percentages(loads, enforce, seconds=SECONDS):
    """Of the GPU's time, in which each load's own kernels ran. `enforce` is a pool's."""
    with tenants_rig() as rig:
        tenants = []
        for load in loads:
            limit = (load.limit or load.request) if "compute" in (enforce or ()) else None
            yields = True if enforce is None else None
            share = rig.share(
                request=load.request, limit=limit, qos=load.qos, device=rig.uuids[load.gpu], yields=yields
            )
            environment = rig.container(share) | {"CUDA_VISIBLE_DEVICES": str(load.gpu)}
            tenants.append([rig.spawn([rig.program, each, str(seconds)], environment) for each in load.kernels.split()])
        return [100 * sum(float(process.stdout.readline()) for process in processes) for processes in tenants]


def show(name, loads, got):
    parts = (f"{part:5.1f} ({'-' if load.due is None else load.due})" for part, load in zip(got, loads, strict=True))
    print(f"{name:<42}", *parts, flush=True)


def contest(name, loads, enforce):
    got = percentages(loads, enforce)
    show(name, loads, got)
    return all(abs(part - load.due) <= POINTS for part, load in zip(got, loads, strict=True) if load.due)


def ranks(kernels, percent, enforce):
    """By default they are held back only beside neighbours that booked the rest."""
    loads = [Load(kernels, percent, percent, gpu=gpu) for gpu in (0, 1)]
    if enforce is None:
        loads += [Load("long", 100 - percent, 100 - percent, gpu=gpu) for gpu in (0, 1)]
    got = percentages(loads, enforce, 2 * SECONDS)
    show(kernels + (", by default" if enforce is None else ""), loads, got)
    return all(USEFUL * load.due <= part <= load.due + POINTS for part, load in zip(got, loads, strict=True))


def main():
    met = list(costs())
    print(f"\nWith compute enforced: percent of the GPU's time over {SECONDS} s (and what is due)")
    met += [contest(name, loads, ["compute"]) for name, loads in CONTESTS.items()]
    met.append(not contest("control: both mixed, memory alone", CONTESTS["both mixed"], ["memory"]))
    print("\nBy default")
    met += [contest(name, loads, None) for name, loads in BY_DEFAULT.items()]
    print(f"\nTwo ranks on two GPUs: useful work over {2 * SECONDS} s")
    met += [ranks(kernels, 25, ["compute"]) for kernels in RANKS]
    met += [ranks("rank", percent, ["compute"]) for percent in (10, 50, 75)]
    met.append(ranks("rank", 25, None))
    stages = [Load("rank-first-stage", 25, None), Load("rank-second-stage", 25, None, gpu=1)]
    show("two stages of a pipeline, in turn", stages, percentages(stages, ["compute"], 2 * SECONDS))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
