"""Random histories of one node, under a scheduler that allocates whatever it likes.

RUNS and SEED in the environment give more and other histories.
"""

import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import combinations

import pynvml
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox import reports
from dra_driver.sandbox.kubelet.runtime import resolve_cdi
from tests.support import eventually
from tests.support.fault_injector import FaultInjector
from tests.support.manifests import mps, time_slicing
from tests.support.node import Node, booked

GPUS, MEMORY_GIB = "h100:1,h100+mig:1,l4:1", (79, 79, 22)
ADMINISTRATOR = ["mig -i 1 -cgi 1g.10gb:6 -C", "-i 2 -c EXCLUSIVE_PROCESS", "compute-policy -i 2 --set-timeslice 2"]
ALL_MODES = {"modes": ["Whole", "Share", "MIG"]}
POOLS = [ALL_MODES, ALL_MODES | {"share": {"strategy": "MPS"}}, {"modes": ["Whole", "Share"]}, {"modes": None}]
NVML_CALLS = [
    "nvmlDeviceSetMigMode",
    "nvmlDeviceSetComputeMode",
    "nvmlDeviceCreateGpuInstanceWithPlacement",
    "nvmlGpuInstanceCreateComputeInstance",
    "nvmlComputeInstanceDestroy",
    "nvmlGpuInstanceDestroy",
    "nvmlDeviceGetMigMode",
    "nvmlDeviceGetGpuInstances",
]
PARTITIONS = {"1g10gb-19": (1, [0, 4, 6]), "2g20gb-14": (2, [0, 4]), "3g40gb-9": (4, [0, 4])}
NOT_IN_POOL = "no GPUPool that lists MIG|may no longer make"


@dataclass(frozen=True)
class Want:
    gpus: tuple
    sharing: str | None = None
    profile: str | None = None
    start: int = 0
    share_gib: int = 0

    @property
    def slices(self):
        return set(range(self.start, self.start + (PARTITIONS[self.profile][0] if self.profile else 8)))

    def overlaps(self, other):
        return bool({*self.gpus} & {*other.gpus} and self.slices & other.slices)

    def allocate(self, node):
        names = [f"gpu-{gpu}" + (f"-mig-{self.profile}-{self.start}" if self.profile else "") for gpu in self.gpus]
        devices = [booked(name, memory=f"{self.share_gib}Gi") if self.share_gib else name for name in names]
        kind = "MigDeviceConfig" if self.profile else "GpuConfig"
        config = [mps(kind) if self.sharing == "MPS" else time_slicing(self.sharing)] if self.sharing else []
        return node.allocate(*devices, config=config)


SHARING = st.sampled_from([None, "MPS", "Short", "Long"])
WANTS = st.one_of(
    st.builds(Want, st.sampled_from([(0,), (2,), (0, 2), (1,)]), SHARING),
    st.builds(Want, st.sampled_from([(2,), (0,)]), SHARING, share_gib=st.sampled_from([4, 12])),
    *(
        st.builds(
            Want, st.sampled_from([(1,), (0,)]), st.sampled_from([None, "MPS"]), st.just(name), st.sampled_from(at)
        )
        for name, (_, at) in PARTITIONS.items()
    ),
)
ADMINISTRATORS_PARTITION = Want((1,), profile="1g10gb-19", start=6)
# Drawn without regard to the state, which timing may change, and then wrapped around.
CHOICE = st.integers(0, 11)
# The number of the change before which the plugin is killed.
KILL = st.one_of(st.none(), st.integers(0, 20))


@dataclass(eq=False)
class Claim:
    want: Want
    message: object
    cdi_ids: list | None = None
    """None unless it runs."""
    sees: object = None


class OneNode(RuleBasedStateMachine):
    def __init__(self, control_plane, workspace, seen):
        super().__init__()
        self.stack, self.seen = ExitStack(), seen
        self.node = node = self.stack.enter_context(Node(control_plane, workspace, GPUS))
        self.injector = FaultInjector(node)
        self.claims, self.ended, self.plugins = [], [], {}
        self.has_had_errors = self.has_changed_pool = False
        self.administer()
        node.set_pool(**ALL_MODES)
        node.start_supervisor()
        self.start("a")

    def administer(self):
        for command in ADMINISTRATOR:
            self.node.smi(command)
        self.baseline = self.node.hardware()

    def start(self, name):
        self.plugins[name] = self.node.start_instance(name, "--poll-seconds=0.2")

    @property
    def running(self):
        return [claim for claim in self.claims if claim.cdi_ids]

    def call(self, verb, claim, via, kill=None):
        """The answer, or None if the plugin was killed."""
        name = sorted(self.plugins)[via % len(self.plugins)]
        process, kubelet = self.plugins[name]
        with ExitStack() as stack:
            if kill is not None:
                stack.enter_context(self.injector.trap("plugin", kill, "kill"))
            try:
                return getattr(kubelet, verb)(self.node.driver, [claim.message])[claim.message.uid]
            except DriverError:
                assert kill is not None
        assert process.wait() == -9
        self.seen[f"kill in {verb}"] += 1
        self.start(name)
        return None

    def note_prepared(self, claim, answer):
        if answer and answer.error:
            assert self.excuses(claim, answer.error), answer.error
            self.seen["refusal"] += 1
        elif answer and not claim.cdi_ids:
            claim.cdi_ids = [each for device in answer.devices for each in device.cdi_device_ids]
            claim.sees = self.view_of(claim)
            self.seen["start"] += 1

    def excuses(self, claim, error):
        """A driver that refused everything would keep all the invariants."""
        if re.search("NVML says|Unknown Error|is still being released", error) and self.has_had_errors:
            return True
        if re.search(NOT_IN_POOL, error):
            return self.has_changed_pool and not claim.cdi_ids
        others = [other.want for other in self.claims if other is not claim] + [ADMINISTRATORS_PARTITION]
        return (
            not claim.cdi_ids and re.search("is not free|has no room", error) and any(map(claim.want.overlaps, others))
        )

    def view_of(self, claim):
        """All that the claim's containers depend on."""
        want, container = claim.want, resolve_cdi(self.node.paths.cdi, claim.cdi_ids)
        gpus = [gpu for gpu in self.node.machine.report() if gpu["index"] in want.gpus]
        assert {gpu["migMode"] for gpu in gpus} == {bool(want.profile)}
        uuids = {gpu["uuid"] for gpu in gpus}
        if want.profile:
            uuids = {each["uuid"] for each in gpus[0]["partitions"] if each["start"] == want.start}
            assert len(uuids - {None}) == 1
        daemon = container["mounts"].get("/tmp/nvidia-mps", {}).get("hostPath")
        pids = {pid for pid in reports.mps_daemons(self.node.paths) if daemon and serves(pid, daemon)}
        assert len(pids) == bool(daemon) >= (want.sharing == "MPS")
        # Tenants have the shortest time slice that any of them asks for.
        settings = [(gpu["computeMode"], want.share_gib or gpu["timeSlice"]) for gpu in gpus]
        return container, uuids, pids, settings

    def add(self, want):
        self.claims.append(Claim(want, want.allocate(self.node)))
        return self.claims[-1]

    def end(self, claim, via, kill=None):
        claim.cdi_ids = None
        answer = self.call("unprepare", claim, via, kill)
        if answer and answer.error:
            assert self.has_had_errors, answer.error
        elif answer:
            self.claims.remove(claim)
            self.ended.append(claim)
            self.node.delete(claim.message)

    @rule(wants=st.lists(WANTS, min_size=1, max_size=3), via=CHOICE, kill=KILL)
    def prepare(self, wants, via, kill):
        for want in wants:
            claim = self.add(want)
            self.note_prepared(claim, self.call("prepare", claim, via, kill if want is wants[-1] else None))

    @rule(which=CHOICE, via=CHOICE, kill=KILL)
    def unprepare(self, which, via, kill):
        if self.claims:
            self.end(self.claims[which % len(self.claims)], via, kill and kill // 3)

    @rule(which=CHOICE, via=CHOICE, kill=KILL)
    def repeat(self, which, via, kill):
        if self.claims:
            claim = self.claims[which % len(self.claims)]
            self.note_prepared(claim, self.call("prepare", claim, via, kill))
        if self.ended:
            assert not self.call("unprepare", self.ended[which % len(self.ended)], via).error

    @rule(first=WANTS, second=st.one_of(st.none(), WANTS))
    def prepare_in_two_plugins_at_once(self, first, second):
        for name in {"a", "b"} - self.plugins.keys():
            self.start(name)
        claims = [self.add(first)]
        claims.append(self.add(second) if second else claims[0])
        with ThreadPoolExecutor() as threads:
            answers = list(threads.map(self.call, ["prepare"] * 2, claims, [0, 1]))
        for claim, answer in zip(claims, answers, strict=True):
            self.note_prepared(claim, answer)
        self.seen["two plugins"] += 1

    @rule(which=st.sampled_from("ab"))
    def kill(self, which):
        if which in self.plugins:
            process, _ = self.plugins.pop(which)
            process.kill()
            process.wait()
        if not self.plugins:
            self.start(which)

    @rule()
    def reboot(self):
        self.node.power_off()
        self.administer()
        self.node.start_supervisor()
        self.plugins.clear()
        self.start("a")
        survivors = self.running
        for claim in self.claims:
            claim.cdi_ids = None
        for claim in survivors:
            answer = self.call("prepare", claim, 0)
            assert not answer.error or re.search(NOT_IN_POOL, answer.error), answer.error
            self.note_prepared(claim, answer)
        self.seen["reboot"] += bool(survivors)

    @rule(call=st.sampled_from(NVML_CALLS), times=st.integers(1, 2), want=WANTS, via=CHOICE)
    def nvml_error(self, call, times, want, via):
        with suppress(StopIteration):  # the simulator holds only so many
            self.node.machine.inject(call, code=pynvml.NVML_ERROR_UNKNOWN, times=times)
        self.has_had_errors = True
        claim = self.add(want)
        self.note_prepared(claim, self.call("prepare", claim, via))
        self.seen["NVML error"] += 1

    @rule(pool=st.sampled_from(POOLS))
    def change_pool(self, pool):
        self.node.set_pool(**pool)
        self.has_changed_pool = True
        self.seen["pool change"] += 1

    @invariant()
    def nothing_overlaps(self):
        wants = [claim.want for claim in self.running]
        for one, other in combinations(wants, 2):
            assert not one.overlaps(other) or (one.share_gib and other.share_gib)
        for gpu, memory in enumerate(MEMORY_GIB):
            assert sum(want.share_gib for want in wants if gpu in want.gpus) <= memory

    @invariant()
    def no_running_claim_is_disturbed(self):
        for claim in self.running:
            assert self.view_of(claim) == claim.sees

    @invariant()
    def the_administrators_settings_are_kept(self):
        assert self.baseline[1]["partitions"][0] in self.node.machine.report()[1]["partitions"]
        idle = {0, 1, 2} - {gpu for claim in self.claims for gpu in claim.want.gpus}
        self.wait_for_baseline(sorted(idle))

    def wait_for_baseline(self, gpus):
        def differences():
            hardware = self.node.hardware()
            return [(hardware[gpu], self.baseline[gpu]) for gpu in gpus if hardware[gpu] != self.baseline[gpu]]

        with suppress(AssertionError):
            eventually(lambda: not differences())
        assert not differences()

    def teardown(self):
        with self.stack:
            eventually(lambda: [self.end(claim, 0) for claim in list(self.claims)] == [])
            self.wait_for_baseline([0, 1, 2])
            eventually(lambda: not self.node.leftovers() and not reports.mps_daemons(self.node.paths))
            assert "Traceback" not in self.node.log


def serves(pid, client_directory):
    return os.path.dirname(os.readlink(f"/proc/{pid}/cwd")) == os.path.dirname(client_directory)


def test_any_history_keeps_the_promises(control_plane, workspace):
    seen = Counter()
    options = settings(
        max_examples=int(os.environ.get("RUNS") or 25),
        stateful_step_count=25,
        derandomize=False,
        phases=[Phase.generate],  # what depends on timing cannot be shrunk
        suppress_health_check=list(HealthCheck),
    )
    machine = seed(int(os.environ.get("SEED") or 0))(lambda: OneNode(control_plane, workspace, seen))
    run_state_machine_as_test(machine, settings=options)
    print(dict(seen))
    kinds = ["start", "refusal", "kill in prepare", "kill in unprepare", "two plugins", "reboot", "NVML error"]
    assert all(seen[kind] for kind in [*kinds, "pool change"])
