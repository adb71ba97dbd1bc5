"""Churns claims through a sandbox under faults. Exits with 1 after a double booking, leak, growth or stall."""

import argparse
import logging
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import structlog

from benchmarks.soak.bookings import Allocations, Journal
from benchmarks.soak.chaos import KINDS, Chaos
from benchmarks.soak.churn import Churn
from benchmarks.soak.gauges import EARLY, LATE, TOLERANCE, Gauge
from benchmarks.soak.leaks import Baseline
from benchmarks.soak.maintenance import Administrator
from benchmarks.soak.workloads import MODELS, MORTAL, POOLS, STEADY
from dra_driver.sandbox.faults import NodeFaults
from dra_driver.sandbox.processes import Processes
from dra_driver.system.concurrency.waiting import wait_for
from tests.support.cluster import Sandbox

_FEWEST_CLAIMS = 300
_STEP_SECONDS, _SAMPLE_SECONDS, _PROGRESS_SECONDS = 0.05, 0.25, 30
_SETTLE_SECONDS = 180  # longer than the plugin's longest pause between attempts to clean up


class Soak:
    def __init__(self, sandbox: Sandbox, claims: int, kinds: list[str], seed: int) -> None:
        sandbox.set_pools(*POOLS)
        paths, steady = sandbox.paths, NodeFaults(sandbox.paths, STEADY)
        self._claims = claims
        self._steady = steady
        self._baseline = Baseline(sandbox)
        self._journals = {node.name: Journal(paths.logs / f"{node.kubelet}.log") for node in paths.nodes()}
        self._allocations = Allocations(sandbox.api, paths.logs / "overbooked.log")
        self._churn = Churn(sandbox.api, list(self._journals.values()), claims, seed)
        self._chaos = Chaos(paths, kinds, seed)
        self._administrator = Administrator(sandbox)
        self._gauges = [
            Gauge("plugin", steady.process("node")),
            Gauge("supervisor", steady.process("mps-supervisor")),
            Gauge("controller", psutil.Process(Processes(paths).pid("controller"))),
        ]
        self._seconds = 0.0

    def run(self) -> list[str]:
        """The violations. It ends at the first."""
        stop, began = threading.Event(), time.monotonic()
        self._churn.rush(self._steady)
        with ThreadPoolExecutor(2) as threads:
            helpers = [threads.submit(each.run, stop) for each in (self._chaos, self._administrator)]
            for helper in helpers:
                helper.add_done_callback(lambda done: done.exception() and stop.set())
            try:
                violations = self._churn_until(stop)
            finally:
                self._seconds = time.monotonic() - began
                stop.set()
        violations += [f"the soak itself failed: {each.exception()}" for each in helpers if each.exception()]
        if violations:
            return violations
        wait_for(lambda: self._administrator.uncordon_failing() or not self._baseline.leaks(), _SETTLE_SECONDS, every=1)
        for journal in self._journals.values():
            journal.read()
        grown = [each for gauge in self._gauges for each in gauge.growth()]
        return self._double_bookings() + self._baseline.leaks() + grown

    def figures(self) -> dict[str, str]:
        churn, counts = self._churn, self._chaos.counts
        by_node = ", ".join(f"{len(journal.prepared)} on {name}" for name, journal in self._journals.items())
        figures = {
            "Claims prepared": f"{churn.prepared} ({by_node})",
            "Minutes": f"{self._seconds / 60:.1f} ({churn.prepared / self._seconds:.1f} claims a second)",
            "Pods deleted by force": str(churn.forced),
            "Faults": ", ".join(f"{counts[kind]} {kind}" for kind in KINDS if counts[kind]) or "none",
            **self._administrator.figures(),
            "Overbooked by the scheduler": str(self._allocations.overbooked),
            "Double bookings that ran": str(len(self._double_bookings())),
        }
        for gauge in self._gauges:
            if (early := gauge.floor(EARLY)) and (late := gauge.floor(LATE)):
                for unit, *values in zip(("MiB", "descriptors", "threads"), early, late, TOLERANCE, strict=True):
                    shown = (f"{round(value, 1):g}" for value in values)
                    figures[f"{gauge.name.capitalize()} {unit}"] = "{} early, {} late (may grow by {})".format(*shown)
        return figures

    def _churn_until(self, stop: threading.Event) -> list[str]:
        churn, next_sample, next_progress = self._churn, 0.0, time.monotonic() + _PROGRESS_SECONDS
        while not (churn.done or self._double_bookings() or stop.wait(_STEP_SECONDS)):
            churn.step()
            if stall := churn.stall():
                return [stall]
            if (now := time.monotonic()) >= next_sample and churn.prepared < self._claims:
                next_sample = now + _SAMPLE_SECONDS
                for gauge in self._gauges:
                    try:
                        gauge.sample(churn.prepared / self._claims)
                    except psutil.NoSuchProcess:
                        return [f"the {gauge.name} ended, though nothing killed it"]
            if now >= next_progress:
                next_progress = now + _PROGRESS_SECONDS
                sizes = ", ".join(f"{gauge.name} {gauge.mib:.1f} MiB" for gauge in self._gauges)
                print(f"{churn.prepared} of {self._claims} claims: {sizes}", file=sys.stderr)
        return self._double_bookings()

    def _double_bookings(self) -> list[str]:
        return [each for journal in self._journals.values() for each in journal.violations]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--claims", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", default=",".join(KINDS), help="none, or some of %(default)s")
    parser.add_argument("--keep", action="store_true", help="keep the sandbox's logs even if the run passes")
    options = parser.parse_args()
    options.faults = [] if options.faults == "none" else options.faults.split(",")
    if unknown := [kind for kind in options.faults if kind not in KINDS]:
        parser.error(f"there is no fault {unknown[0]!r}; choose from {', '.join(KINDS)}")
    if options.claims < _FEWEST_CLAIMS:
        parser.error(f"--claims must be at least {_FEWEST_CLAIMS}, to compare early and late sizes")
    return options


def main() -> int:
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a run that is cut short stops its sandbox
    # Watches outlive the sandbox, and would warn of that among the figures.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    directory = Path(tempfile.mkdtemp(prefix="soak-")).resolve()
    print(f"The sandbox is in {directory}. Its logs stay there after a failure, or with --keep.", file=sys.stderr)
    with Sandbox(directory, [",".join(MODELS) for _ in (STEADY, MORTAL)]) as sandbox:
        soak = Soak(sandbox, options.claims, options.faults, options.seed)
        violations = soak.run()
    for name, value in soak.figures().items():
        print(f"{name:29}{value}")
    for violation in violations:
        print(f"FAILED: {violation}")
    if not violations:
        print("Passed: no double booking, leak or growth.")
        if not options.keep:
            shutil.rmtree(directory)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
