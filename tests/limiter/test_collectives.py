"""Ranks that spin until their peers arrive. `make bench-limiter` shows the same on the simulated GPU's own clock."""

import subprocess

import pytest

from dra_driver.gpu.limiter.layout import unpack
from tests.support import eventually
from tests.support.limiter import PROGRAMS, SOURCES, compile_c


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    sources = [PROGRAMS / "ranks.c", SOURCES / "compute/steps.c", SOURCES / "compute/gpu_time.c"]
    return compile_c(tmp_path_factory.mktemp("ranks") / "ranks", *sources)


@pytest.mark.parametrize("percent", [10, 25, 50, 75])
@pytest.mark.parametrize("microseconds", [500, 21_000, 300_000])
def test_ranks_get_most_of_their_booking_as_useful_work_and_no_more_than_it(ranks, percent, microseconds):
    useful, charged = map(float, subprocess.check_output([ranks, str(percent), str(microseconds)]).split())
    assert 0.8 * percent <= useful <= charged <= percent + 2


@pytest.mark.parametrize(
    ("kernel", "least_seconds", "most_seconds"),
    [("ncclDevKernel_SendRecv", 0, 15), ("ncclDevKernel_AllReduce", 1.5, 15), ("AllReduce", 20, 31)],
)
def test_a_rank_runs_up_only_a_small_debt_while_nccl_waits_for_its_peer(rig, kernel, least_seconds, most_seconds):
    share = rig.share(request=2, limit=2)
    assert rig.client(share).exchange(kernel) is None

    def ledger_after(nanoseconds):
        path = rig.files.ledger(share)
        eventually(lambda: unpack("share_ledger", path.read_bytes()).busy_at > nanoseconds)
        return unpack("share_ledger", path.read_bytes())

    ledger = ledger_after(ledger_after(0).busy_at + 1_000_000_000)
    assert least_seconds <= round((ledger.paid_until - ledger.busy_at) / 1e9, 1) <= most_seconds


def test_ranks_that_never_wait_end_their_work(rig):
    clients = [
        rig.client(rig.share(request=50, limit=50, device=uuid), CUDA_VISIBLE_DEVICES=uuid) for uuid in rig.uuids
    ]
    for client in clients:
        client.send("train", 40, 20e6)
    assert all(1.2 < client.receive() < 60 for client in clients)
