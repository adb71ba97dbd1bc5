"""Who is suspended, who waits, and who is refused. Sizes are in GiB and times in seconds, up to `NOW`."""

import random
import re
from dataclasses import dataclass, replace

import pytest

from dra_driver.model.state.tenant import ProcessReport, ProcessState, ShareReport
from dra_driver.planning.idle import obstacles
from dra_driver.planning.idle.turns import GpuMemory, HostMemory, SharedMemory, plan_turns
from tests.support import REPOSITORY

GIB = 1 << 30
SECOND = 10**9
NOW = 10_000
TURN = 60
PLENTY = HostMemory(900 * GIB, 1000 * GIB)


def resident(name, gib, *, idle=0, served=TURN, after=600, **fields):
    process = ProcessReport(gib * GIB, ProcessState.RUNNING, served_at=(NOW - served) * SECOND)
    report = ShareReport((process,), called_at=(NOW - idle) * SECOND)
    fields = {"booked": (gib + 1) * GIB, "idle_for": idle * SECOND} | fields
    return SharedMemory(name, report, suspend_after=after and after * SECOND, **fields)


def changed(share, **fields):
    return replace(share, report=replace(share.report, processes=(replace(*share.report.processes, **fields),)))


def suspended(name, gib, **fields):
    return changed(resident(name, gib, **fields), state=ProcessState.SUSPENDED, suspended=gib * GIB)


def waking(name, gib, since=1):
    return changed(suspended(name, gib), wanted=gib * GIB, waiting_since=(NOW - since) * SECOND)


def plan(*shares, free=0, host=PLENTY, is_oversold=True, now=NOW):
    return plan_turns(GpuMemory(shares, free * GIB, GIB // 4, TURN * SECOND, is_oversold), host, now * SECOND)


@pytest.mark.parametrize(
    ("share", "is_suspended"),
    [
        (resident("a", 4, idle=600), True),
        (resident("a", 4, idle=599), False),
        (resident("a", 4, idle=600, idle_for=0), False),  # NVML has seen it work, or cannot tell
        (resident("a", 4, idle=0, idle_for=600 * SECOND), False),
        (resident("a", 4, idle=600, after=None), False),
        (resident("a", 4, idle=600, obstacle="it uses NCCL"), False),
        (suspended("a", 4, idle=600), False),
    ],
)
def test_only_a_share_that_is_known_to_be_idle_for_long_enough_is_suspended(share, is_suspended):
    assert plan(share).requests == ({"a": "SuspendIfIdle"} if is_suspended else {})


@pytest.mark.parametrize(
    ("fields", "options", "obstacle"),
    [
        ({"container_spare": 4 * GIB}, {}, obstacles.OVER_MEMORY_LIMIT),
        ({"container_spare": 5 * GIB, "excess": GIB}, {}, obstacles.OVER_MEMORY_LIMIT),
        ({}, {"host": HostMemory(103 * GIB, 1000 * GIB)}, obstacles.NO_HOST_MEMORY),
        ({}, {"host": replace(PLENTY, has_pressure=True)}, obstacles.NO_HOST_MEMORY),
        ({"booked": 4 * GIB}, {"is_oversold": False}, obstacles.TOO_FULL),
    ],
)
@pytest.mark.parametrize("by_hand", [None, "Suspend"])
def test_nothing_is_suspended_that_could_cost_a_job(fields, options, obstacle, by_hand):
    planned = plan(resident("a", 4, idle=600, by_hand=by_hand, **fields), **options)
    assert (planned.requests, planned.obstacles) == ({}, {"a": obstacle})


def test_requests_by_hand_together_keep_to_the_hosts_memory():
    shares = [resident(name, 4, by_hand="Suspend", after=None) for name in "abc"]
    assert plan(*shares, host=HostMemory(109 * GIB, 1000 * GIB)).requests == dict.fromkeys("ab", "Suspend")


def test_a_share_gives_the_hosts_memory_back_when_that_runs_short():
    assert plan(suspended("a", 4)).requests == {}
    assert plan(suspended("a", 4), host=replace(PLENTY, has_pressure=True)).requests == {"a": "Resume"}
    assert plan(suspended("a", 4, container_spare=GIB // 16)).requests == {"a": "Resume"}


@pytest.mark.parametrize(
    ("neighbours", "victims"),
    [
        ([resident("a", 4, idle=10), resident("b", 4, idle=20)], {"b": "SuspendIfIdle"}),
        ([resident("a", 4, idle=10, qos="low"), resident("b", 4, idle=20)], {"a": "SuspendIfIdle"}),
        ([resident("a", 4, qos="low"), resident("b", 4, idle=20, qos="high")], {"b": "SuspendIfIdle"}),
        ([resident("a", 1, idle=30), resident("b", 4, idle=20)], {"b": "SuspendIfIdle"}),
        ([resident("a", 2, idle=30), resident("b", 2, idle=20)], dict.fromkeys("ab", "SuspendIfIdle")),
        ([resident("a", 4, served=TURN), resident("b", 4, served=TURN + 1)], {"b": "Suspend"}),
        ([resident("a", 4, served=TURN - 1)], {}),
    ],
)
def test_room_comes_from_the_idle_of_the_lowest_qos_and_else_from_a_turn_that_is_over(neighbours, victims):
    planned = plan(waking("w", 4), *neighbours)
    assert (planned.requests, planned.refused) == (victims, set())


def test_those_that_wait_are_served_in_order():
    waiters = waking("late", 2, since=1), waking("early", 4, since=2)
    assert plan(*waiters, resident("a", 2, served=0), free=2).held == {"late", "a"}
    assert plan(*waiters, resident("a", 4, served=0), free=2).held == {"a"}  # the earlier one loses nothing by it
    assert plan(*waiters, free=6).held == set()


def with_processes(*shares):
    processes = tuple(process for each in shares for process in each.report.processes)
    return replace(shares[0], report=replace(shares[0].report, processes=processes))


def test_a_shares_turn_is_that_of_its_largest_process():
    for small, large, victims in ((TURN, 1, {}), (1, TURN, {"a": "Suspend"})):
        share = with_processes(resident("a", 1, served=small), resident("a", 16, served=large))
        assert plan(waking("w", 16), share).requests == victims


def test_room_is_made_for_one_process_of_a_share_at_a_time():
    planned = plan(with_processes(*[waking("w", 4)] * 8), resident("a", 20, idle=500), free=2)
    assert (planned.requests, planned.refused) == ({"a": "SuspendIfIdle"}, set())


def test_growth_is_refused_beyond_a_request_or_if_no_room_can_be_made():
    def growing(gib):
        return changed(resident("g", 1, booked=4 * GIB), growth=gib * GIB, wanted=gib * GIB, waiting_since=SECOND)

    assert plan(growing(3), resident("a", 8, idle=10)).refused == set()
    assert plan(growing(4), resident("a", 8, idle=10)).refused == {"g"}
    assert plan(growing(3), resident("a", 8, idle=10, after=None)).refused == {"g"}


@dataclass
class BusyTenant:
    name: str
    gib: int
    qos: str
    since: int = NOW
    is_resident: bool = False

    def as_share(self):
        if self.is_resident:
            share = changed(resident(self.name, self.gib), served_at=self.since * SECOND)
        else:
            share = changed(waking(self.name, self.gib), waiting_since=self.since * SECOND)
        return replace(share, qos=self.qos, report=replace(share.report, called_at=1 << 62))


@pytest.mark.parametrize("seed", range(25))
def test_among_busy_tenants_of_any_size_and_qos_none_starves_and_none_thrashes(seed):
    chance = random.Random(seed)
    levels = ["low", "medium", "high"]
    tenants = [BusyTenant(str(it), chance.randint(1, 20), chance.choice(levels)) for it in range(chance.randint(2, 8))]
    for now in range(NOW, NOW + 25 * TURN, 5):
        free = 24 - sum(each.gib for each in tenants if each.is_resident)
        planned = plan(*(each.as_share() for each in tenants), free=free, now=now)
        assert not planned.refused
        for tenant in chance.sample(tenants, len(tenants)):
            if tenant.name in planned.requests:
                assert now - tenant.since >= TURN
                tenant.is_resident, tenant.since = False, now
            elif not tenant.is_resident and tenant.name not in planned.held and tenant.gib <= free:
                tenant.is_resident, tenant.since = True, now
                free -= tenant.gib
            assert tenant.is_resident or now - tenant.since <= len(tenants) * (TURN + 15)


def test_each_of_the_limiters_obstacles_has_its_own_words():
    header = (REPOSITORY / "native/limiter/share.h").read_text()
    names = re.findall(r"SHARE_(\w+)", re.search(r"enum share_obstacle {(.*?)}", header, re.DOTALL)[1])
    words = ["refuses", "managed", "shared", "NCCL", "several GPUs", "several claims", "video", "past the limiter"]
    words += ["NVML", "membarrier", "nearly all", "captures", "did not pause"]
    for number, (_, word) in enumerate(zip(names, words, strict=True), start=1):
        assert word in obstacles.why_not_its_processes(ShareReport((ProcessReport(1, ProcessState.RUNNING, number),)))
