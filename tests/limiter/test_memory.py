"""Memory limits, through NVIDIA's bindings. tests/hardware runs these cases on a real GPU too."""

import os
import signal
from contextlib import suppress

import pytest

from tests.support import eventually
from tests.support.limiter import OUT_OF_MEMORY

GIB = 1024
POINTERS = ["plain", "pitched", "async", "async-on-null-stream", "own-pool", "default-pool"]
OTHERS = ["array", "array-3d", "mipmaps", "physical", "mapped", "retained", "graph-node", "captured", "uploaded"]


@pytest.mark.parametrize("per_thread_streams", ["0", "1"])
def test_every_way_to_take_memory_counts_and_gives_it_back(rig, per_thread_streams):
    share = rig.share(4 * GIB)
    client = rig.client(share, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread_streams)
    for way in POINTERS + OTHERS:
        assert client.take(5 * GIB, way) == OUT_OF_MEMORY, way
        assert rig.used_mib(share) == rig.context_mib, way
        assert client.take(3 * GIB, way) is None, way
        assert 3 * GIB <= rig.used_mib(share) - rig.context_mib <= 3 * GIB + 64, way
        assert rig.taken_mib() <= 4 * GIB, way
        assert rig.taken_mib() >= 3 * GIB, way
        if way != "uploaded":  # which is only cached until it is launched
            assert [client.take(GIB, second) for second in ("plain", way)] == [OUT_OF_MEMORY] * 2, way
            assert rig.taken_mib() <= 4 * GIB, way
        assert client.free() is None, way
        assert rig.used_mib(share) == rig.context_mib, way


def test_managed_memory_that_fits_is_charged_in_full(rig):
    share = rig.share(4 * GIB)
    client = rig.client(share)
    assert [client.take(3 * GIB, "managed"), client.take(GIB)] == [None, OUT_OF_MEMORY]
    assert rig.used_mib(share) == 3 * GIB + rig.context_mib
    assert [client.free(), rig.used_mib(share)] == [None, rig.context_mib]


@pytest.mark.parametrize("per_thread_streams", ["0", "1"])
def test_managed_memory_beyond_the_share_stays_on_the_host_whatever_the_program_hints(rig, per_thread_streams):
    """A pool of most of the share that then grows, as that of cudf.pandas does."""
    share = rig.share(4 * GIB)
    client = rig.client(share, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread_streams)
    for mib in (2 * GIB, 2 * GIB, GIB):
        assert client.take(mib, "managed") is None
        for way in ("prefetch", "batch", "SET_PREFERRED_LOCATION", "UNSET_PREFERRED_LOCATION", "SET_READ_MOSTLY"):
            assert client.bring_to_device(mib, way) is None, way
            assert rig.taken_mib() <= 4 * GIB, way
    assert 0.85 * 4 * GIB < rig.used_mib(share) <= 0.9 * 4 * GIB
    assert rig.taken_mib() > 0.8 * 4 * GIB
    assert [client.take(256), client.take(GIB)] == [None, OUT_OF_MEMORY]
    assert [client.free() for _ in range(4)] == [None] * 4
    assert rig.used_mib(share) == rig.context_mib


def test_addresses_that_were_kept_on_the_host_can_be_prefetched_once_they_are_charged(rig):
    share = rig.share(4 * GIB)
    client, other = rig.client(share), rig.client(share)
    assert [other.take(2 * GIB), client.take(2 * GIB, "managed"), client.free(), other.free()] == [None] * 4
    assert [client.take(2 * GIB, "managed"), client.bring_to_host(2 * GIB)] == [None] * 2
    before = rig.taken_mib()
    assert client.bring_to_device(2 * GIB, "prefetch") is None
    assert rig.taken_mib() - before > 2 * GIB - 64


def test_the_limit_is_the_claims_and_neighbours_are_untouched(rig):
    small, large = rig.share(4 * GIB), rig.share(12 * GIB)
    first, second, neighbour = rig.client(small), rig.client(small), rig.client(large)
    assert first.take(2 * GIB + 512) is None
    assert second.take(2 * GIB + 512) == OUT_OF_MEMORY
    assert neighbour.take(10 * GIB) is None
    first.free()
    assert second.take(2 * GIB + 512) is None


def test_processes_that_race_get_exactly_the_limit_between_them(rig):
    share = rig.share(8 * GIB)
    clients = [rig.client(share) for _ in range(3)]
    for client in clients:
        client.send("fill", 2)
    assert sum(client.receive() for client in clients) == 8 * GIB - 3 * rig.context_mib


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGUSR1], ids=["ends", "execs"])
def test_a_killed_processs_memory_counts_until_its_forked_worker(rig, ending):
    share = rig.share(4 * GIB)
    victim, survivor = rig.client(share), rig.client(share)
    assert victim.take(2 * GIB) is None
    worker = fork_worker(rig, victim)
    victim.kill()
    assert survivor.take(2 * GIB) == OUT_OF_MEMORY
    assert rig.used_mib(share) == 2 * GIB + 2 * rig.context_mib
    assert rig.taken_mib() > 2 * GIB
    signal.pidfd_send_signal(worker, ending)
    eventually(lambda: rig.used_mib(share) == rig.context_mib and rig.taken_mib() < 2 * GIB)
    assert survivor.take(3 * GIB) is None


def test_a_worker_that_was_forked_before_cuda_started_keeps_no_charge(rig):
    share = rig.share(4 * GIB)
    victim = rig.client(share, start=False)
    victim.nvml_memory(rig.uuids[0])
    fork_worker(rig, victim)
    assert [victim.start(), victim.take(2 * GIB)] == [None, None]
    victim.kill()
    eventually(lambda: rig.used_mib(share) == 0 and rig.taken_mib() < 2 * GIB)


def fork_worker(rig, client):
    """Its pidfd."""
    worker = os.pidfd_open(client.fork_sleeper())

    def end():
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(worker, signal.SIGKILL)
        os.close(worker)

    rig.callback(end)
    return worker


def test_memory_still_counts_when_the_program_closes_the_ledger(rig):
    share = rig.share(4 * GIB)
    careless, other = rig.client(share), rig.client(share)
    assert careless.take(2 * GIB) is None
    assert len(careless.close_descriptors_of("/ledger")) == 1
    assert other.take(2 * GIB) == OUT_OF_MEMORY


def test_cuda_and_nvml_give_the_share_as_the_size_of_the_gpu(rig):
    share = rig.share(4 * GIB)
    client, onlooker = rig.client(share), rig.client(share, start=False)
    client.take(GIB)
    used = GIB + rig.context_mib
    assert client.memory() == {"free": 4 * GIB - used, "total": 4 * GIB, "size": 4 * GIB}
    assert onlooker.nvml_memory(rig.uuids[0]) == [{"total": 4 * GIB, "used": used, "free": 4 * GIB - used}] * 2
    assert client.take(4 * GIB - used) is None
    assert client.memory()["free"] == 0


def test_contexts_cost_their_allowance_and_take_their_memory_with_them(rig):
    share = rig.share(3 * GIB + 2 * rig.context_mib)
    client = rig.client(share)
    assert [client.take(GIB), client.new_context(), client.take(GIB), client.take(GIB, "physical")] == [None] * 4
    assert client.new_context() == OUT_OF_MEMORY
    assert rig.client(share, start=False).start() == OUT_OF_MEMORY
    assert client.end_context() is None
    assert rig.used_mib(share) == 2 * GIB + rig.context_mib
    assert client.end_primary("Release") is None
    assert rig.used_mib(share) == GIB
    assert [client.start(), client.take(GIB, "array"), client.end_primary("Reset")] == [None] * 3
    assert rig.used_mib(share) == GIB


def test_what_a_pool_caches_counts_until_its_own_process_needs_it(rig):
    share = rig.share(4 * GIB)
    client, other = rig.client(share), rig.client(share)
    client.cache_freed_memory()
    for _ in range(3):
        assert [client.take(2 * GIB, "async"), client.free()] == [None, None]
    assert other.take(2 * GIB) == OUT_OF_MEMORY
    assert client.take(2 * GIB + 512) is None
    assert rig.taken_mib() <= 4 * GIB


def test_memory_freed_on_a_busy_stream_serves_another_without_passing_the_limit(rig):
    client = rig.client(rig.share(4 * GIB))
    client.cache_freed_memory()
    millisecond = rig.steps_per_millisecond()
    assert [client.take(3 * GIB, "async"), client.free_behind_work(100 * millisecond)] == [None, None]
    assert client.take(3 * GIB, "async") is None
    assert rig.taken_mib() <= 4 * GIB
    # Work that may be waiting for the caller is not waited for, nor is the pool left too large meanwhile.
    client.free_behind_work(300_000 * millisecond)
    assert client.take(3 * GIB, "async") == OUT_OF_MEMORY
    assert rig.taken_mib() <= 4 * GIB


def test_what_a_busy_stream_keeps_a_pool_from_giving_back_cannot_be_used(rig):
    client, forever = rig.client(rig.share(4 * GIB)), 300_000 * rig.steps_per_millisecond()
    assert [client.take(3 * GIB, "async"), client.free_behind_work(forever), client.launch(1)] == [None] * 3
    assert [client.take(3 * GIB, "async") for _ in range(2)] == [OUT_OF_MEMORY] * 2


def test_a_graph_is_charged_only_what_it_holds_at_once(rig):
    client = rig.client(rig.share(4 * GIB))
    assert client.run_graph_that_reuses(3 * GIB, 4) is None
    assert client.run_graph_that_reuses(5 * GIB, 1) == OUT_OF_MEMORY


def test_a_graph_that_has_run_is_refused_once_its_memory_has_gone_to_others(rig):
    client = rig.client(rig.share(4 * GIB))
    passing, keeping = (client.capture_graph(2 * GIB, keeps) for keeps in (False, True))
    assert [client.run_graph(passing), client.take(2 * GIB)] == [None, None]
    assert [client.run_graph(passing), client.free(), client.run_graph(passing)] == [OUT_OF_MEMORY, None, None]
    assert [client.run_graph(keeping), client.run_graph(passing)] == [None, OUT_OF_MEMORY]
    assert rig.taken_mib() <= 4 * GIB


def test_a_streams_allocations_follow_the_pool_of_its_device(rig):
    share = rig.share(4 * GIB)
    client = rig.client(share)
    client.cache_freed_memory()
    assert [client.take(GIB, "async"), client.free(), client.use_new_pool(), client.take(GIB, "async")] == [None] * 4
    assert rig.used_mib(share) == 2 * GIB + rig.context_mib
    assert [client.free(), client.free(), client.take(2 * GIB, "async"), client.free()] == [None] * 4
    assert rig.used_mib(share) == 2 * GIB + rig.context_mib


def test_host_memory_is_not_counted(rig):
    share = rig.share(GIB)
    assert rig.client(share).take(GIB, "on-host") is None
    assert rig.used_mib(share) == rig.context_mib


def test_a_share_that_books_no_memory_is_counted_but_not_limited(rig):
    share = rig.share()
    client = rig.client(share)
    assert client.take(10 * GIB) is None
    assert rig.used_mib(share) == 10 * GIB + rig.context_mib
    assert client.memory()["total"] == rig.client().memory()["total"]


def test_claims_on_one_gpu_add_up_and_each_keeps_its_own_limit(rig):
    one, two = rig.share(4 * GIB), rig.share(4 * GIB)
    both = rig.client(one, two)
    assert both.memory()["total"] == 8 * GIB
    assert [both.take(9 * GIB), both.take(7 * GIB)] == [OUT_OF_MEMORY, None]
    used = [rig.used_mib(one), rig.used_mib(two)]
    assert (max(used), sum(used)) == (4 * GIB, 7 * GIB + rig.context_mib)
    both.free()
    assert rig.used_mib(one) + rig.used_mib(two) == rig.context_mib


def test_a_running_process_follows_its_limit_and_a_lower_one_takes_nothing_away(rig):
    share = rig.share(2048)
    client = rig.client(share)
    assert [client.write(1024), client.take(1024)] == [None, OUT_OF_MEMORY]
    rig.resize(share, memory_mib=4096)
    assert [client.take(1024), client.memory()["total"]] == [None, 4096]
    rig.resize(share, memory_mib=1024)
    assert [client.take(2), client.memory()["free"], client.is_intact()] == [OUT_OF_MEMORY, 0, True]
    assert client.run(1000) > 0
