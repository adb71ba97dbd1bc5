"""A kill, an error or a full disk at each step of prepare and unprepare. The steps are found by watching a run."""

import shutil
from dataclasses import dataclass, field

import pytest

from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox import reports
from dra_driver.system.concurrency.waiting import wait_for
from tests.support.fault_injector import FaultInjector
from tests.support.manifests import mps, time_slicing
from tests.support.node import booked

SMALL, LARGE = "gpu-0-mig-1g10gb-19-6", "gpu-0-mig-4g40gb-5-0"


@dataclass
class Case:
    gpus: str
    devices: list
    must_reach: str
    """Shows that the traps see this case's own work."""
    config: list = field(default_factory=list)
    pool: dict = field(default_factory=dict)
    neighbour: object = None
    administrator: str = ""


CASES = {
    "time slice": Case(
        "l4:1", ["gpu-0"], "--set-timeslice", [time_slicing("Long")], administrator="-i 0 -c EXCLUSIVE_PROCESS"
    ),
    "MPS over two GPUs": Case("l4:2", ["gpu-0", "gpu-1"], "SetComputeMode", [mps(threads=50, limit="2Gi")]),
    "MIG with a mode switch": Case("h100:1", [SMALL], "SetMigMode", pool={"modes": ["Whole", "MIG"]}),
    "MPS on MIG beside a job": Case("h100+mig:1", [SMALL], "sendall", [mps("MigDeviceConfig")], neighbour=LARGE),
    "first share": Case("l4:1", [booked("gpu-0", memory="4Gi")], "limiter/shares"),
    "share of a pool's daemon": Case(
        "l4:1",
        [booked("gpu-0", memory="4Gi")],
        "limiter/shares",
        pool={"share": {"strategy": "MPS"}},
        neighbour=booked("gpu-0", memory="2Gi"),
    ),
}


class Bench:
    def __init__(self, make_node, case):
        self.node = node = make_node(case.gpus, start=False, **case.pool)
        self.injector = FaultInjector(node)
        if case.administrator:
            node.smi(case.administrator)
        node.start_supervisor()
        node.start()
        if case.neighbour:
            node.prepare(node.allocate(case.neighbour))
        self.claim = node.allocate(*case.devices, config=case.config)
        self.idle = self.state()
        self.container, self.prepared = node.prepare(self.claim), self.hardware()
        self.unprepare()

    def hardware(self):
        """A partition that is made again has another UUID."""
        gpus = self.node.hardware()
        return [gpu | {"partitions": [(it["profile"], it["start"]) for it in gpu["partitions"]]} for gpu in gpus]

    def state(self):
        """With the neighbour's UUID and process ids, which show that its partition and daemon were never touched."""
        return self.node.hardware(), self.node.leftovers(), reports.mps_daemons(self.node.paths)

    def prepare(self):
        assert self.node.prepare(self.claim) == self.container
        assert self.hardware() == self.prepared

    def unprepare(self):
        self.node.unprepare(self.claim)
        if not wait_for(lambda: self.state() == self.idle, 60, every=0.01):
            assert self.state() == self.idle

    def attempt(self, verb, program, step=None, how=None):
        """The steps that it reached, and its error."""
        node = self.node
        if not self.idle[1]:  # as on a node's first claim
            for directory in (node.paths.cdi.parent, node.paths.state / "limiter"):
                shutil.rmtree(directory, ignore_errors=True)
        if verb == "unprepare":
            self.prepare()
        with self.injector.trap(program, step, how) as reached:
            try:
                error = node.try_prepare(self.claim).error if verb == "prepare" else node.try_unprepare(self.claim)
            except DriverError as failure:
                if (program, how) != ("plugin", "kill"):
                    raise
                error = str(failure)
        if how == "kill" and step in reached:
            assert getattr(node, program).wait() == -9
            node.start() if program == "plugin" else node.start_supervisor()
        return reached, error


def applies(how, step):
    return {"kill": not step.only_reads, "error": step.verb != "answer", "full disk": step.needs_space}[how]


def survive(bench, program, verb, how):
    """After each, kubelet may ask for either. Gives the steps."""
    steps, error = bench.attempt(verb, program)
    assert not error
    bench.unprepare()
    for step in filter(lambda step: applies(how, step), steps):
        for is_wanted in (True, False):
            print(how, "at", step, "and then", "prepare" if is_wanted else "unprepare")
            reached, error = bench.attempt(verb, program, step, how)
            # How often the supervisor must ask whether a daemon is up varies.
            assert step in reached or (program == "supervisor" and step.repeat and step.verb in ("run", "read"))
            assert "the plugin's log" not in error
            if is_wanted:
                bench.prepare()
            bench.unprepare()
    assert "Traceback" not in bench.node.log
    return steps


@pytest.mark.parametrize("how", ["kill", "error", "full disk"])
@pytest.mark.parametrize("verb", ["prepare", "unprepare"])
@pytest.mark.parametrize("case", CASES)
def test_the_plugin(make_node, case, verb, how):
    steps = survive(Bench(make_node, CASES[case]), "plugin", verb, how)
    assert any(CASES[case].must_reach in step.subject for step in steps)


@pytest.mark.parametrize("how", ["kill", "error", "full disk"])
@pytest.mark.parametrize("verb", ["prepare", "unprepare"])
def test_the_mps_supervisor(make_node, verb, how):
    steps = survive(Bench(make_node, CASES["MPS on MIG beside a job"]), "supervisor", verb, how)
    assert any("nvidia-cuda-mps-control" in step.subject for step in steps)
