"""What NVML shows beyond the ledger counts too. A process without the limiter stands for all that escapes it."""

import os
import threading
import time

import pytest

from dra_driver.gpu.limiter.layout import constant
from dra_driver.model.common.errors import DriverError
from dra_driver.node.limits.memory_meter import MemoryMeter
from dra_driver.planning.metrics.attribution import ProcessMemory
from tests.support import eventually
from tests.support.limiter import OUT_OF_MEMORY

GIB = 1024


def start_meter(rig, *shares, before=lambda: None):
    """All that is on the first GPU is put down to those shares. Gives what stops the meter."""

    def loads_on(device):
        before()
        return [ProcessMemory(frozenset(shares), rig.taken_mib() << 20)] if device == rig.uuids[0] else []

    meter, stop = MemoryMeter(rig.directory, loads_on), threading.Event()
    thread = threading.Thread(target=meter.run, args=[stop])
    thread.start()

    def end():
        stop.set()
        meter.review()
        thread.join()

    rig.callback(end)
    eventually(lambda: all(is_heard(rig, name) for name in rig.files.names()))
    return end


def is_heard(rig, share):
    try:
        os.close(os.open(rig.files.shares / share / "measure", os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def test_a_share_stops_at_its_limit_by_nvmls_count_however_soon_it_is_filled(rig):
    share, requests = rig.share(4 * GIB), []
    start_meter(rig, share, before=lambda: requests.append(1))
    client, escapee = rig.client(share), rig.client()
    assert [client.take(2), escapee.take(GIB)] == [None, None]
    assert client.memory()["free"] == 4 * GIB - rig.taken_mib()
    escapee.take(512)
    allocations = client.fill(2) // 2
    assert rig.taken_mib() == 4 * GIB
    assert len(requests) < 50 < allocations


@pytest.mark.parametrize("way", ["plain", "mapped", "async", "graph-node"])
def test_an_excess_refuses_only_while_it_lasts_and_nothing_counts_twice(rig, way):
    share = rig.share(4 * GIB)
    start_meter(rig, share)
    client, escapee = rig.client(share), rig.client()
    escapee.take(2 * GIB)
    assert client.take(3 * GIB, way) == OUT_OF_MEMORY
    escapee.kill()
    assert client.take(3 * GIB, way) is None


def test_exported_memory_counts_after_its_exporter_has_released_it(rig):
    share = rig.share(4 * GIB)
    start_meter(rig, share)
    importer, other = rig.client(share), rig.client(share)
    assert importer.take(2 * GIB, "imported") is None
    assert rig.used_mib(share) == 2 * rig.context_mib
    assert other.take(2 * GIB) == OUT_OF_MEMORY
    assert [importer.free(), other.take(2 * GIB)] == [None, None]


def test_a_process_that_allocates_and_frees_during_measurements_is_counted_once(rig):
    share = rig.share(4 * GIB)
    start_meter(rig, share)
    busy, client = rig.client(share), rig.client(share)
    assert [busy.take(1500), client.take(1500)] == [None, None]
    for _ in range(20):
        busy.send("free")
        busy.send("take", 1500)
        assert [client.free(), client.take(1500), busy.receive(), busy.receive()] == [None] * 4


def test_shares_that_a_process_has_together_are_charged_together(rig):
    first, second, third = (rig.share(2 * GIB) for _ in range(3))
    start_meter(rig, first, second)
    both, escapee = rig.client(first, second), rig.client()
    escapee.take(2 * GIB)
    assert both.take(2 * GIB) == OUT_OF_MEMORY
    assert [rig.client(second).take(GIB), rig.client(second, third).take(GIB)] == [None, None]


def test_without_an_answer_a_share_goes_by_its_ledger(rig):
    share, other = rig.share(4 * GIB), rig.share(4 * GIB, device=rig.uuids[1])
    trouble, hung = [], threading.Event()
    end = start_meter(rig, share, before=lambda: trouble and trouble.pop()())
    rig.callback(hung.set)
    client, escapee = rig.client(share), rig.client()
    escapee.take(2 * GIB)

    def fail():
        raise DriverError("NVML fails")

    assert client.take(3 * GIB) == OUT_OF_MEMORY
    trouble.append(fail)
    assert [client.take(3 * GIB), client.free()] == [None, None]

    second = rig.client(share)
    trouble.append(hung.wait)
    assert [second.take(3 * GIB), second.free()] == [None, None]
    limits = rig.files.shares / other / "limits"
    before = limits.read_bytes()
    assert rig.client(other, start=False).start(1) is None
    assert limits.read_bytes() != before  # the other GPU is still measured
    hung.set()

    third = rig.client(share)
    assert third.take(2 * GIB) == OUT_OF_MEMORY
    end()
    assert [third.take(2 * GIB), third.take(2 * GIB)] == [None, OUT_OF_MEMORY]


def test_a_share_of_an_earlier_release_is_measured_too(rig):
    share = rig.share(4 * GIB)
    (rig.files.shares / share / "measure").unlink()
    os.truncate(rig.files.shares / share / "limits", constant("SHARE_SHORTEST_LIMITS"))
    client, tenant = rig.client(share), rig.files.tenant(share)
    start_meter(rig, share)
    rig.client().take(2 * GIB)
    assert client.take(3 * GIB) == OUT_OF_MEMORY
    assert rig.files.tenant(share) == tenant


def test_nothing_is_measured_unasked_and_a_flood_of_requests_is_slowed(rig):
    share, requests = rig.share(4 * GIB), []
    began = time.monotonic()
    start_meter(rig, share, before=lambda: requests.append(1))
    time.sleep(0.1)
    assert not requests
    with open(rig.files.shares / share / "measure", "wb", buffering=0) as fifo:
        while len(requests) < 45:
            fifo.write(bytes(1000))
    assert len(requests) <= 42 + 20 * (time.monotonic() - began)
