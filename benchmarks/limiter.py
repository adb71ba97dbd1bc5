"""What the limiter costs, and how closely tenants get their shares, on the simulated GPU. `make bench-limiter` runs it.

The exit status is 1 if a figure misses its target.
"""

import statistics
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
}


@contextmanager
def tenants_rig():
    with tempfile.TemporaryDirectory() as directory, SimulatedRig(Path(directory), "h100:1") as rig:
        source = Path(__file__).with_name("tenant.c")
        rig.program = compile_c(rig.directory / "tenant", source, "-O2", rig.libraries / "libcuda.so.1")
        rig.start_arbiter()
        yield rig


def costs():
    """The three take turns, so that a change in the machine's speed falls on all alike."""
    with tenants_rig() as rig:
        environments = {
            "none": {"LD_LIBRARY_PATH": str(rig.libraries)},
            "memory": rig.container(rig.share(4096)),
            "compute": rig.container(rig.share(4096, request=100, limit=100)),
        }
        runs = {name: [] for name in environments}
        for _ in range(ROUNDS):
            for name, environment in environments.items():
                runs[name].append(
                    list(map(float, subprocess.check_output([rig.program, "calls"], env=environment).split()))
                )
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in runs.items()}
    print(f"{'Nanoseconds, median of ' + str(ROUNDS):<34} without    with   added  target")
    for label, name, column, target in (
        ("launch", "memory", 0, 100),
        ("launch, compute enforced", "compute", 0, 1000),
        ("allocation and its free", "memory", 1, 1000),
    ):
        without, within = medians["none"][column], medians[name][column]
        print(f"{label:<34}{without:8.0f}{within:8.0f}{within - without:8.0f}{target:8}")
        yield within - without <= target


def contest(name, loads, *, enforced=True):
    with tenants_rig() as rig:
        tenants = []
        for load in loads:
            limit = (load.limit or load.request) if enforced else None
            environment = rig.container(rig.share(request=load.request, limit=limit, qos=load.qos))
            tenants.append([rig.spawn([rig.program, each, str(SECONDS)], environment) for each in load.kernels.split()])
        got = [100 * sum(float(process.stdout.read()) for process in processes) for processes in tenants]
    print(
        f"{name:<34}", *(f"{part:5.1f} ({load.due or '-'})" for part, load in zip(got, loads, strict=True)), flush=True
    )
    return all(abs(part - load.due) <= POINTS for part, load in zip(got, loads, strict=True) if load.due)


def main():
    met = list(costs())
    print(f"\nPercent of the GPU's time over {SECONDS} s (and what is due)")
    met += [contest(name, loads) for name, loads in CONTESTS.items()]
    met.append(not contest("control: both mixed, not enforced", CONTESTS["both mixed"], enforced=False))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
