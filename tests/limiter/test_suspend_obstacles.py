"""What keeps a process from being suspended or resumed: a full GPU, what it has used, and CUDA's errors."""

import fcntl
import os
import select
import shutil
import time

import pytest

from dra_driver.model.state.tenant import Measurement
from dra_driver.planning.idle.obstacles import why_not_its_processes
from tests.limiter.test_suspending import GIB, MARGIN, RUNNING, SUSPENDED, tenant
from tests.support import eventually
from tests.support.limiter import OUT_OF_MEMORY, PROGRAMS, SimulatedRig, compile_c

SIZE = 14 * GIB  # of which an L4 holds one
BROKEN = "CUDA_ERROR_UNKNOWN"


@pytest.fixture
def rig(workspace):
    with SimulatedRig(workspace, "l4") as rig:
        yield rig


def has_answered(client):
    return bool(select.select([client.process.stdout], [], [], 0.3)[0])


def waits(rig, share):
    return eventually(lambda: rig.report(share).waiting_since)


def test_it_waits_for_room_and_needs_no_plugin_to_take_it(rig):
    share, client = tenant(rig, SIZE)
    rig.suspend(share)
    _, neighbour = tenant(rig, SIZE)
    client.send("is_intact")
    waits(rig, share)
    assert rig.report(share).wanted >> 20 >= SIZE + MARGIN
    assert not has_answered(client)
    shutil.rmtree(rig.files.directory)  # as an uninstall does
    neighbour.kill()
    assert client.receive() is True


def test_no_neighbour_takes_its_room_while_it_is_being_restored(rig):
    share, client = tenant(rig, SIZE)
    other, neighbour = tenant(rig, 0)
    rig.suspend(share)
    rig.machine.inject("cuCheckpointProcessRestore", delay_ms=1000)
    client.send("is_intact")
    eventually(lambda: rig.states(share) == ["RESUMING"], every=0.01)
    neighbour.send("write", SIZE)
    assert client.receive() is True
    waits(rig, other)
    assert rig.suspend(share) == SUSPENDED
    assert neighbour.receive() is None


@pytest.mark.parametrize("call", [["take", 3 * GIB, "async"], ["take", 64], ["run", 1], ["capture_graph", 2, False]])
def test_no_call_takes_memory_while_a_neighbour_has_the_lock(rig, call):
    """The pool is charged for the 3Gi already, but must grow, since its own are yet to be freed."""
    share, client = tenant(rig, 0)
    client.cache_freed_memory()
    client.take(3 * GIB, "async")
    if "async" in call:
        client.free_behind_work(600 * 10**9)
    with (rig.files.shares / share / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        client.send(*call)
        assert not has_answered(client)
    assert not isinstance(client.receive(), str)


def test_an_idle_process_does_not_keep_a_call_waiting_for_a_neighbours_lock(rig):
    share, client = tenant(rig)
    eventually(lambda: time.monotonic_ns() - rig.report(share).called_at > 1.5e9)
    with (rig.files.shares / share / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        rig.request(share, "SuspendIfIdle")
        eventually(lambda: rig.states(share) == ["SUSPENDING"])
        client.send("is_intact")
        assert select.select([client.process.stdout], [], [], 30)[0]


def test_what_a_neighbour_frees_meanwhile_is_not_taken_for_the_processs_own(rig):
    share, _ = tenant(rig, 2 * GIB)
    _, neighbour = tenant(rig, SIZE)
    rig.machine.inject("cuCheckpointProcessCheckpoint", delay_ms=1000)
    listener = rig.files.open_requests(share)
    rig.callback(os.close, listener)
    rig.files.answer(share, Measurement((2 * GIB + 256) << 20), 1 << 62)
    rig.request(share)
    eventually(lambda: rig.states(share) == ["SUSPENDING"], every=0.005)
    time.sleep(0.1)
    neighbour.free()
    assert eventually(lambda: rig.report(share).suspended) >> 20 == 2 * GIB + rig.context_mib


def test_of_two_that_wake_for_one_place_one_gets_it(rig):
    tenants = []
    for _ in range(2):
        tenants.append(tenant(rig, SIZE))
        rig.suspend(tenants[-1][0])
    rig.machine.inject("cuCheckpointProcessRestore", delay_ms=200)
    for _, client in tenants:
        client.send("is_intact")
    (winner,) = eventually(lambda: [share for share, _ in tenants if rig.states(share) == RUNNING])
    rig.suspend(winner)
    assert [client.receive() for _, client in tenants] == [True, True]


def test_an_allocation_waits_only_while_room_may_be_made_for_it(rig):
    tenant(rig, SIZE)
    share, client = tenant(rig, 0)
    assert client.take(17 * GIB) == OUT_OF_MEMORY  # beyond its limit
    client.send("take", SIZE)
    waits(rig, share)
    assert sum(each.growth for each in rig.report(share).processes) == SIZE << 20
    rig.files.tell_turn(share, refused_at=time.monotonic_ns(), seen_at=time.monotonic_ns())
    assert client.receive() == OUT_OF_MEMORY
    assert tenant(rig, 0, margin_mib=None)[1].take(SIZE) == OUT_OF_MEMORY


def test_one_that_is_held_leaves_free_memory_to_others_until_that_lapses(rig):
    share, client = tenant(rig, SIZE)
    rig.suspend(share)
    rig.files.tell_turn(share, others_first_until=time.monotonic_ns() + 600 * 10**9)
    client.send("is_intact")
    assert not has_answered(client)
    rig.files.tell_turn(share, others_first_until=time.monotonic_ns())
    assert client.receive() is True


def video_library(rig):
    (rig.directory / "empty.c").write_text("int nothing;")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libnvcuvid.so.1"]
    return str(compile_c(rig.directory / "video.so", rig.directory / "empty.c", *flags))


@pytest.mark.parametrize(
    ("deed", "reason"),
    [
        (lambda rig, client: client.take(64, "managed") or client.free(), "managed memory"),
        (lambda rig, client: client.take(64, "imported"), "shared GPU memory"),
        (lambda rig, client: client.load(video_library(rig)), "video"),
        (lambda rig, client: client.send("exchange", "ncclDevKernel_AllReduce") or client.receive(), "NCCL"),
        (lambda rig, client: rig.machine.inject("cuCheckpointProcessLock", code=801), "refuses"),
        (lambda rig, client: rig.machine.inject("cuCheckpointProcessLock", code=600), "did not pause"),
    ],
    ids=["managed", "exported", "video", "NCCL", "refused", "long kernels"],
)
def test_what_cannot_be_checkpointed_is_left_alone_and_says_why(rig, deed, reason):
    share, client = tenant(rig, SIZE)
    deed(rig, client)
    assert rig.suspend(share) == RUNNING
    assert reason in why_not_its_processes(rig.report(share))
    assert client.is_intact()


def test_a_process_with_several_gpus_or_shares_is_left_alone(workspace):
    with SimulatedRig(workspace, "l4:2") as rig:
        first, second = (rig.share(GIB, margin_mib=MARGIN) for _ in range(2))
        for shares, visible, reason in (([first], "0,1", "several GPUs"), ([first, second], "0", "several claims")):
            client = rig.client(*shares, CUDA_VISIBLE_DEVICES=visible)
            assert rig.suspend(first) + rig.suspend(second) == RUNNING
            assert reason in (why_not_its_processes(rig.report(first)) or why_not_its_processes(rig.report(second)))
            client.kill()


def test_a_child_that_is_forked_during_the_search_for_obstacles_can_use_the_loader(rig):
    program = compile_c(rig.directory / "forks", PROGRAMS / "forks.c", "-fPIE", "-pie", rig.libraries / "libcuda.so.1")
    assert rig.spawn([program], rig.container(rig.share(GIB, margin_mib=MARGIN))).wait() == 0


def test_one_that_fills_the_gpu_is_left_alone(rig):
    share = rig.share(margin_mib=MARGIN)
    client = rig.client(share)
    assert client.take(client.memory()["free"] - 2 * MARGIN) is None
    assert rig.suspend(share) == RUNNING
    assert "nearly all" in why_not_its_processes(rig.report(share))


@pytest.mark.parametrize("call", ["Checkpoint", "Restore", "Unlock"])
def test_a_process_that_cuda_gives_up_gets_errors_and_does_not_hang(rig, call):
    share, client = tenant(rig, SIZE)
    rig.machine.inject(f"cuCheckpointProcess{call}", code=304)
    rig.suspend(share)
    assert [client.is_intact(), client.take(2)] == [BROKEN] * 2
    eventually(lambda: rig.states(share) == ["FAILED"])
    client.process.stdin.close()
    assert client.process.wait(60) == 0
