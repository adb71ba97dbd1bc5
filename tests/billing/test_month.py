"""Last month, replayed on the injected clock and billed by `kubectl gpu cost`.

The nodes' reporters, their files, the controller's stores and the API server are real. The test plays kubelet, the
health checks, and the network between the controller and the nodes.
"""

import random
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest

from dra_driver.controller.cache.billing import BillingStore
from dra_driver.kube.api import DEVICE_CRD, Api
from dra_driver.model.api.billing.month import BILLING_ANNOTATION, config_map_name
from dra_driver.model.api.billing.report import Month
from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.api.usage import GpuUsage, TenantUsage, Usage
from dra_driver.model.common.decoding import decode
from dra_driver.model.state.record import Booking, DeviceRef, PreparedClaim, PreparedDevice
from dra_driver.node.config.settings import Settings
from dra_driver.node.status.billing import BillingReporter
from dra_driver.planning.billing.months import new_month, with_reports
from dra_driver.planning.idle.pods import NodePod
from dra_driver.planning.metrics.node_metrics import readings_of
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from dra_driver.sandbox.preview import idle_views
from tests.support import gpus
from tests.support.billing import DAY, HOUR
from tests.support.clock import FakeClock
from tests.support.manifests import DRIVER
from tests.support.views import gpu_json

MONTH = Month.of(time.time() - 3 * DAY).plus(-1)
POOLS = {"n0": "dear", "n1": "dear", "n2": "cheap"}
POLL_SECONDS = 1800
PRICE_CHANGE = MONTH.start + 12.37 * DAY
OUTAGE = MONTH.start + 20 * DAY, MONTH.start + 23 * DAY
PLUGIN_OUTAGE = MONTH.start + 5.1 * DAY, MONTH.start + 5.4 * DAY
"""That of n2."""
# An H100's.
TFLOPS, TOTAL_GIB, USABLE_MIB = 989, 81559 / 1024, 81043


def rates(pool, moment):
    """For a TFLOPS and for a GiB."""
    return ("0.001", "0.005") if pool == "cheap" else ("0.002", "0.01") if moment < PRICE_CHANGE else ("0.003", "0.02")


class Job(NamedTuple):
    uid: str
    node: str
    gpu: int
    namespace: str
    name: str
    team: str
    start: float
    end: float
    memory_mib: int
    used_mib: int


def jobs_of(chance):
    """Each GPU has two places for shares. The namespace `brief` has only pods that run for seconds."""
    for node, gpu, place in ((node, gpu, place) for node in POOLS for gpu in range(2) for place in range(2)):
        start = MONTH.start - chance.uniform(0, DAY / 2)
        while start < MONTH.end:
            namespace = chance.choice(["a", "b", "brief", "brief"])
            end = start + (chance.uniform(0.2, 8) if namespace == "brief" else chance.uniform(60, 3 * DAY))
            memory = chance.choice([4096, 10240, 40000])
            names = namespace, f"{namespace}-{chance.randrange(5)}", chance.choice("xyz")
            yield Job(
                f"{node}-{gpu}-{place}-{start}", node, gpu, *names, start, end, memory, memory // chance.randint(1, 2)
            )
            start = end + chance.expovariate(1 / HOUR)


def expected(jobs, key):
    """Booked hours, used hours and dollars, from the jobs' own times."""
    booked, used, dollars = Counter(), Counter(), Counter()
    edges = sorted([MONTH.start, *PLUGIN_OUTAGE, PRICE_CHANGE, MONTH.end])
    for job in jobs:
        for start, end in pairwise(edges):
            hours = (min(end, job.end) - max(start, job.start)) / HOUR
            if hours > 0 and (job.node, start) != ("n2", PLUGIN_OUTAGE[0]):
                per_tflops, per_gib = map(float, rates(POOLS[job.node], start))
                booked[key(job)] += hours * job.memory_mib / USABLE_MIB
                used[key(job)] += hours * job.used_mib / USABLE_MIB
                dollars[key(job)] += hours * job.memory_mib / USABLE_MIB * (TFLOPS * per_tflops + TOTAL_GIB * per_gib)
    return booked, used, dollars


class Plugin:
    def __init__(self, name, directory, clock):
        self.name, self.clock, self.jobs = name, clock, {}
        self._views = idle_views(gpus.states("h100:2"), {}, gpus.pools(["Share"], name=POOLS[name]))
        self._settings = Settings(name, DRIVER, None, directory, Path(), Path(), poll_seconds=POLL_SECONDS)
        directory.mkdir()
        self.start()

    def new_reporter(self):
        return BillingReporter(self._settings, self._pods, self._spec_of, self.clock)

    def start(self):
        self.reporter = self.new_reporter()
        self.reporter.begin()
        self.check()

    def stop(self):
        self.reporter.stand_by()
        self.reporter.count()
        self.reporter = None

    def prepare(self, job):
        self.jobs[job.uid] = job
        if self.reporter:
            self.reporter.prepared(job.uid, [self._view(job.gpu)])

    def unprepare(self, job):
        del self.jobs[job.uid]
        if self.reporter:
            self.reporter.unprepared(job.uid)

    def check(self):
        if self.reporter:
            self.reporter.observed(self.clock.monotonic(), [self._readings(self._view(index)) for index in range(2)])
            self.reporter.count()

    def answer(self, cursors):
        usage = Usage(reports=self.reporter.reports_after(cursors, 8000), is_billing=self.reporter.is_billing)
        return Usage.model_validate_json(usage.model_dump_json(by_alias=True, exclude_defaults=True))

    def _spec_of(self, pool):
        per_tflops, per_gib = rates(pool, self.clock.time())
        return decode(
            PoolSpec, {"pricing": [{"requests": {"perFP16TFlopsPerHour": per_tflops, "perGBOfVRAMPerHour": per_gib}}]}
        )

    def _pods(self):
        def pod(job):
            owner = {"kind": "Job", "name": job.name, "controller": True, "uid": "u", "apiVersion": "batch/v1"}
            metadata = {"namespace": job.namespace, "name": job.uid, "uid": job.uid, "ownerReferences": [owner]}
            spec = {"containers": [], "resourceClaims": [{"name": "gpu", "resourceClaimName": job.uid}]}
            return NodePod.of({"metadata": metadata | {"labels": {"team": job.team}}, "spec": spec})

        return list(map(pod, self.jobs.values()))

    def _view(self, index):
        view = self._views[index]

        def claim(job):
            booking = Booking(memory_mib=job.memory_mib, compute=0, tenants=1)
            use = PreparedDevice(device=view.gpu.name, ref=DeviceRef(gpu=view.gpu.uuid), booking=booking)
            return PreparedClaim(namespace=job.namespace, name=job.uid, uses=(use,))

        claims = {uid: claim(job) for uid, job in self.jobs.items() if job.gpu == index}
        return replace(view, record=view.record.model_copy(update={"claims": claims}))

    def _readings(self, view):
        status = device_status(view, (), OfferedModes(view.policy), NodeFacts(self.name, DRIVER), {}, None)
        tenants = {it.key: TenantUsage(memory_mib=self.jobs[it.claim_uid].used_mib) for it in status.tenants}
        return readings_of(status, GpuUsage(tenants=tenants), self._spec_of(status.pool))


class Controller:
    """Two replicas, which are killed now and then with all that they have not stored."""

    def __init__(self, api, prefix, plugins, chance):
        self._new = partial(BillingStore, api, "default", prefix)
        self._clock, self._plugins, self._chance = api.clock, plugins, chance
        self._replicas = [None, None]
        self.restarts = 0

    def turn(self, *, is_last=False):
        if OUTAGE[0] < self._clock.time() < OUTAGE[1]:
            self._replicas = [None, None]
            return
        for index, replica in enumerate(self._replicas):
            if not replica or self._chance.random() < 0.05:
                self._replicas[index] = self._new()
                self._replicas[index].store()
                self.restarts += 1
            self._scrape(self._replicas[index])
        for replica in self._replicas:
            if is_last or self._chance.random() < 0.3:
                replica.store()

    def _scrape(self, replica):
        cursors = replica.cursors(self._plugins.keys())
        answers = {name: it.answer(cursors[name]) for name, it in self._plugins.items() if it.reporter}
        replica.receive(answers, set(self._plugins), {name for name, it in self._plugins.items() if it.jobs})


def replay(cluster, directory, prefix, jobs, chance):
    first, last = int(MONTH.start - DAY), int(MONTH.end + DAY)
    clock = FakeClock(first)
    plugins = {name: Plugin(name, directory / name, clock) for name in POOLS}
    controller = Controller(Api(cluster.paths.kubeconfig, clock=clock), prefix, plugins, chance)
    events = [(PLUGIN_OUTAGE[0], plugins["n2"].stop), (PLUGIN_OUTAGE[1], plugins["n2"].start)]
    events += [(at, it.check) for at in (*range(first, last, POLL_SECONDS), PRICE_CHANGE) for it in plugins.values()]
    events += [(at + 7, controller.turn) for at in range(first, last, 3 * HOUR)]
    for job in jobs:
        plugin = plugins[job.node]
        events += [(job.start, partial(plugin.prepare, job)), (job.end, partial(plugin.unprepare, job))]
        events += [(job.start + 1, plugin.check), (job.end + 1, plugin.check)]
    for at, act in sorted((each for each in events if each[0] < last), key=lambda each: each[0]):
        clock.advance(at - clock.time())
        act()
    controller.turn(is_last=True)
    assert controller.restarts > 10


def test_a_seeded_month_is_billed_to_within_half_a_percent(control_plane, tmp_path):
    chance = random.Random(7)
    jobs = list(jobs_of(chance))
    replay(control_plane, tmp_path, "replayed", jobs, chance)
    control_plane.api.request(
        "PATCH", DEVICE_CRD, {"metadata": {"annotations": {BILLING_ANNOTATION: "default/replayed"}}}
    )
    groupings = {
        "namespace": ("namespace", lambda job: job.namespace),
        "pool": ("pool", lambda job: POOLS[job.node]),
        "workload": ("workload", lambda job: f"Job/{job.name}"),
        "label=team": ("label", lambda job: job.team),
    }
    for by, (column, key) in groupings.items():
        bill = gpu_json(control_plane, f"cost --from {MONTH}-01 --to {MONTH.plus(1)}-01 --by {by}")
        booked, used, dollars = expected(jobs, key)
        rows = {row[column]: row for row in bill["items"]}
        assert {name: row["bookedGPUHours"] for name, row in rows.items()} == pytest.approx(booked, rel=0.005)
        assert {name: row["dollars"] for name, row in rows.items()} == pytest.approx(dollars, rel=0.005)
        for name, row in rows.items():
            assert row["usedGPUHours"] <= used[name] * 1.005
            assert row["usedGPUHours"] + row["unmeasuredGPUHours"] >= used[name] * 0.995
        assert bill["totals"]["usedGPUHours"] == pytest.approx(used.total(), rel=0.005)
    of_nodes = [(gap["node"], gap["cause"], gap["seconds"]) for gap in bill["gaps"] if gap["node"]]
    assert of_nodes == [("n2", "PluginDown", pytest.approx(0.3 * DAY))]
    assert bill["final"]


def test_a_month_whose_config_map_is_deleted_is_filled_again(control_plane, tmp_path):
    clock = FakeClock(MONTH.start + DAY)
    plugin = Plugin("n0", tmp_path / "n0", clock)
    store = BillingStore(Api(control_plane.paths.kubeconfig, clock=clock), "default", "deleted")
    plugin.prepare(Job("uid", "n0", 0, "a", "job", "x", 0, 0, USABLE_MIB // 2, 1))

    def scrape_after(hours):
        clock.advance(hours * HOUR)
        plugin.check()
        store.receive({"n0": plugin.answer(store.cursors({"n0"})["n0"])}, {"n0"}, {"n0"})

    def spent_after_storing():
        for _ in range(2):
            store.store()
            scrape_after(0)
        store.store()
        return store.spent_by("dear")["month"]

    scrape_after(4)
    for_four_hours = spent_after_storing()
    scrape_after(4)
    control_plane.kubectl("delete", "configmap", config_map_name("deleted", MONTH))
    assert spent_after_storing() == pytest.approx(2 * for_four_hours) != 0


def test_a_pod_that_only_the_plugin_which_waits_for_its_turn_has_seen_leaves_a_gap(tmp_path):
    clock = FakeClock(MONTH.start + DAY)
    plugin = Plugin("n0", tmp_path / "n0", clock)
    job = Job("uid", "n0", 0, "a", "job", "x", 0, 0, 4096, 1)
    plugin.stop()
    plugin.reporter = plugin.new_reporter()
    for act in (partial(plugin.prepare, job), partial(plugin.unprepare, job), plugin.reporter.begin, plugin.check):
        clock.advance(5)
        act()
    billed = with_reports(new_month(MONTH, None, 0), plugin.answer({str(MONTH): 0}).reports, None)
    assert [(gap.end - gap.start, gap.cause) for gap in billed.gaps] == [(15, "PluginDown")]
