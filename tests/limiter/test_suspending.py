"""A process suspends itself when it is asked, and resumes by itself. The test plays the plugin.

tests/hardware runs these on a GPU too.
"""

import os
import signal
import time

import pytest

from tests.support import eventually
from tests.support.limiter import SimulatedRig

GIB = 1024
MARGIN = 64
RUNNING, SUSPENDED = ["RUNNING"], ["SUSPENDED"]


@pytest.fixture
def rig(workspace):
    with SimulatedRig(workspace, "l4") as rig:
        yield rig


def tenant(rig, mib=GIB, *, margin_mib=MARGIN, **options):
    share = rig.share(16 * GIB, margin_mib=margin_mib, **options)
    client = rig.client(share)
    assert not mib or client.write(mib) is None
    return share, client


def test_every_process_gives_up_its_memory_and_each_comes_back_at_its_own_next_call(rig):
    share, first = tenant(rig, 2 * GIB)
    second = rig.client(share)
    second.write(GIB)
    taken = rig.taken_mib()
    assert rig.suspend(share) == SUSPENDED * 2
    assert (rig.taken_mib() < MARGIN, rig.report(share).resident) == (True, 0)
    assert rig.report(share).suspended >> 20 >= taken - MARGIN
    assert "gpu-suspender" in first.threads()  # which is no CUDA call
    assert rig.states(share) == SUSPENDED * 2
    assert first.is_intact()
    eventually(lambda: rig.states(share) == RUNNING + SUSPENDED)
    assert second.is_intact()
    assert (rig.taken_mib(), rig.report(share).suspensions) == (pytest.approx(taken, abs=MARGIN), 2)
    assert rig.report(share).resume_took


@pytest.mark.parametrize(
    "call", [["run", 1000], ["take", 64], ["free"], ["memory"], ["is_busy"], ["end_primary", "Reset"]]
)
def test_any_call_resumes_it_under_a_compute_limit_too(rig, call):
    share, client = tenant(rig, request=50, limit=50)
    rig.start_throttler()
    client.run(1_000_000, 3)
    assert rig.suspend(share) == SUSPENDED
    client.send(*call)
    assert not isinstance(client.receive(), str)
    assert "SUSPENDED" not in eventually(lambda: rig.report(share).resume_took and [rig.states(share)])[0]


def test_it_is_suspended_for_being_idle_only_if_it_is(rig):
    share, client = tenant(rig)
    client.keep_busy(1_000_000)
    assert rig.suspend(share, "SuspendIfIdle") == RUNNING
    assert not rig.report(share).suspensions
    client.rest()
    eventually(lambda: rig.suspend(share, "SuspendIfIdle") == SUSPENDED)
    rig.request(share, "Resume")
    eventually(lambda: rig.states(share) == RUNNING)


def test_a_busy_process_goes_through_many_suspensions_unharmed(rig):
    share, client = tenant(rig, request=80, limit=80)
    rig.start_throttler()
    client.keep_busy(200_000)
    for _ in range(10):
        rig.suspend(share)
        done = client.kernels_done()
        eventually(lambda done=done: client.kernels_done() > done)
    assert (rig.report(share).suspensions, client.is_intact()) == (10, True)


def test_a_suspended_process_can_fork_and_exit(rig):
    share, client = tenant(rig)
    rig.suspend(share)
    os.kill(client.fork_sleeper(), signal.SIGKILL)
    assert rig.suspend(share) == SUSPENDED
    client.process.stdin.close()
    assert client.process.wait(60) == 0
    eventually(lambda: rig.taken_mib() < MARGIN and not rig.used_mib(share))


def test_a_process_that_began_after_a_request_ignores_it(rig):
    share, _ = tenant(rig, GIB)
    rig.suspend(share)
    rig.client(share).write(GIB)
    time.sleep(0.3)
    assert rig.states(share) == SUSPENDED + RUNNING
