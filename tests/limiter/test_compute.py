"""Pacing. Only what no slow machine could fail is asserted: how well shares are kept is for the benchmark to show.

tests/hardware runs these cases on a real GPU too.
"""

import time

import pytest

from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.layout import unpack
from dra_driver.model.state.tenant import Allowance
from dra_driver.node.limits.compute_throttler import ComputeThrottler
from tests.support import eventually


def allowance(rig, share):
    """In percent. None if it has lapsed."""
    limits = unpack("share_limits", (rig.files.shares / share / "limits").read_bytes())
    return limits.allowance.permille / 10 if limits.allowance.until > time.monotonic_ns() else None


def was_held(rig, share):
    return unpack("share_ledger", rig.files.ledger(share).read_bytes()).held_at != 0


def returns_before_the_limiter_would_give_up(call, *arguments):
    began = time.monotonic()
    return call(*arguments) is None and time.monotonic() - began < 9


@pytest.fixture
def millisecond(rig):
    """In steps of the kernel."""
    return rig.steps_per_millisecond()


def test_every_way_to_launch_waits_for_its_allowance(rig, millisecond):
    ways = [(way, "0") for way in ("kernel", "null-stream", "extended", "cooperative", "graph", "passing-stream")]
    ways += [(way, "0") for way in ("between-references", "after-abandoned-capture", "before-slow-capture")]
    ways += [(way, "1") for way in ("null-stream", "extended", "cooperative", "graph")]
    tenants = {}
    for way, per_thread in ways:
        share = rig.share(request=2, limit=2)
        tenants[way, per_thread] = share, rig.client(share, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
    for (way, _), (_, client) in tenants.items():
        client.send("launch", 20 * millisecond, 1000, way)
    for share, _ in tenants.values():
        eventually(lambda share=share: ledger.activity(rig.files.ledger(share), time.monotonic_ns()).held)


def test_time_is_what_counts_and_not_launches(rig, millisecond):
    """Both have 0.6 s of work, or 2.4 s at 25%. A share may have saved up 0.5 s, and queues a few kernels unpaid."""
    for steps, count in ((5 * millisecond, 120), (millisecond / 10, 6000)):
        assert rig.client(rig.share(request=25, limit=25)).run(steps, count) > 1.5


def test_without_enforcement_there_is_no_thread(rig, millisecond):
    for limit, threads in ((None, 0), (100, 1)):
        client = rig.client(rig.share(4096, request=1, limit=limit))
        client.run(millisecond, 3)
        eventually(lambda client=client, threads=threads: client.threads().count("gpu-limiter") == threads)


def test_the_programs_stack_of_contexts_is_left_as_it_was(rig):
    assert rig.client(rig.share(request=100, limit=100)).context_stack_after_running() == 2


def test_a_capture_is_not_spoilt_and_pacing_resumes_after_it(rig, millisecond):
    client = rig.client(rig.share(request=25, limit=25))
    assert client.capture_while_busy(20 * millisecond) is None
    assert client.run(5 * millisecond, 100) > 0.8


def test_work_that_does_not_end_cannot_block_launches_for_good(rig, millisecond):
    client = rig.client(rig.share(request=99, limit=99))
    assert [client.launch(300_000 * millisecond), client.launch(1, 8), client.is_busy()] == [None, None, True]


def test_a_share_that_can_owe_nothing_queues_as_much_as_it_likes(rig, millisecond):
    client = rig.client(rig.share(request=100, limit=100))
    assert returns_before_the_limiter_would_give_up(client.launch, 300_000 * millisecond, 500)


def test_a_thread_does_not_wait_for_another_threads_default_stream(rig, millisecond):
    client = rig.client(rig.share(request=99, limit=99), CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM="1")
    assert client.launch(300_000 * millisecond, 3, "null-stream") is None
    assert returns_before_the_limiter_would_give_up(client.launch_from_a_new_thread, 1, 1, "null-stream")


def test_idle_compute_is_lent_by_qos_and_returns_to_its_owner(rig, millisecond):
    shares = {
        "owner": rig.share(request=60, limit=60),
        "low": rig.share(request=10, limit=100, qos="low"),
        "high": rig.share(request=10, limit=100, qos="high"),
    }
    clients = {name: rig.client(share) for name, share in shares.items()}
    rig.start_throttler()

    def allowed(**expected):
        eventually(lambda: all(abs((allowance(rig, shares[name]) or 0) - part) < 1 for name, part in expected.items()))

    clients["low"].keep_busy(millisecond)
    allowed(low=100, high=10, owner=60)
    clients["high"].keep_busy(millisecond)
    allowed(low=10, high=90, owner=60)
    clients["owner"].keep_busy(millisecond)
    allowed(low=10, high=30, owner=60)
    clients["high"].rest()
    allowed(low=40, high=10, owner=60)


def test_by_default_a_share_is_not_even_measured_until_a_neighbour_books_compute(rig, millisecond):
    shares = [rig.share(yields=True) for _ in range(2)]
    client = rig.client(shares[0])
    throttler = ComputeThrottler(rig.directory)
    throttler.renew()
    client.run(millisecond, 3)
    assert "gpu-limiter" not in client.threads()
    owner = rig.share(request=50, yields=True)
    throttler.renew()
    client.run(millisecond, 3)
    eventually(lambda: "gpu-limiter" in client.threads())
    rig.files.remove(owner)
    throttler.renew()
    assert allowance(rig, shares[0]) is None


def test_by_default_a_share_yields_only_while_a_neighbour_is_short(rig, millisecond):
    owner, other = rig.share(request=90, yields=True), rig.share(yields=True)
    clients = {share: rig.client(share) for share in (owner, other)}
    rig.start_throttler()
    clients[other].keep_busy(millisecond)
    eventually(lambda: clients[other].kernels_done() > 1000)
    assert (allowance(rig, other), was_held(rig, other)) == (100, False)
    clients[owner].keep_busy(millisecond)
    eventually(lambda: was_held(rig, other) and 10 <= allowance(rig, other) < 20)
    assert (allowance(rig, owner), was_held(rig, owner)) == (100, False)
    clients[owner].rest()
    eventually(lambda: allowance(rig, other) == 100)


def test_by_default_the_bookings_of_a_containers_claims_add_up(rig, millisecond):
    own = [rig.share(request=request, yields=True) for request in (45, 0, 45)]
    other = rig.share(yields=True)
    rig.start_throttler()
    for client in (rig.client(*own), rig.client(other)):
        client.keep_busy(millisecond)
    eventually(lambda: was_held(rig, other) and allowance(rig, other) < 20)


def test_by_default_nobody_is_held_back_without_the_plugin(rig, millisecond):
    share = rig.share(request=1, yields=True)
    rig.files.allow(share, Allowance(0.01, 1), time.monotonic_ns())
    rig.client(share).run(5 * millisecond, 60)
    assert not was_held(rig, share)
