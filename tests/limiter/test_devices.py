"""Which limits apply to which device, and what happens when their files are wrong."""

import random

import pytest

from tests.support import nvidia
from tests.support.limiter import OUT_OF_MEMORY, SimulatedRig

GIB = 1024


def test_each_gpu_has_its_own_limit_however_cuda_numbers_them(workspace):
    with SimulatedRig(workspace, "h100:3") as rig:
        shares = rig.share(4 * GIB), rig.share(8 * GIB, device=rig.uuids[1])
        client = rig.client(*shares, start=False, CUDA_VISIBLE_DEVICES="2,1,0")
        for device, (fits, total) in enumerate([(70 * GIB, 81043), (7 * GIB, 8 * GIB), (3 * GIB, 4 * GIB)]):
            assert [client.start(device), client.take(fits), client.memory()["total"]] == [None, None, total]
        assert client.take(GIB) == OUT_OF_MEMORY
        assert [rig.used_mib(share) - rig.context_mib for share in shares] == [3 * GIB, 7 * GIB]


def test_a_stream_with_the_handle_of_an_earlier_one_draws_on_its_own_gpus_share(rig):
    shares = rig.share(4 * GIB), rig.share(8 * GIB, device=rig.uuids[1])
    client = rig.client(*shares)
    ways = ("async", "async-on-null-stream")
    assert [*(client.take(GIB, way) for way in ways), client.replace_stream(1)] == [None] * 3
    assert [client.take(3 * GIB, way) for way in ways] == [None] * 2
    assert [rig.used_mib(share) - rig.context_mib for share in shares] == [2 * GIB, 6 * GIB]


def test_a_share_of_a_partition_goes_by_the_partitions_uuid(workspace):
    with SimulatedRig(workspace, "h100+mig:1") as rig:
        nvidia.smi(rig.root, "mig -i 0 -cgi 2g.20gb -C")
        uuid = rig.machine.report()[0]["partitions"][0]["uuid"]
        client = rig.client(rig.share(4 * GIB, device=uuid))
        assert [client.take(5 * GIB), client.take(3 * GIB)] == [OUT_OF_MEMORY, None]
        assert [each["total"] for each in client.nvml_memory(uuid)] == [4 * GIB] * 2


def test_on_an_oversold_gpu_only_what_is_really_free_is_reported_and_failures_cost_nothing(rig):
    share = rig.share(40 * GIB)
    client, hog = rig.client(share), rig.client()
    hog.take(70 * GIB)
    assert client.memory()["free"] == hog.memory()["free"] < 10 * GIB
    for way in ("plain", "async", "physical", "array", "captured"):
        assert client.take(12 * GIB, way) == OUT_OF_MEMORY
    assert rig.used_mib(share) == rig.context_mib


@pytest.mark.parametrize(("name", "content"), [("limits", b"short"), ("limits", b"\7" * 200), ("ledger", None)])
def test_a_share_whose_files_are_unusable_gets_no_memory_and_is_told_why(rig, capfd, name, content):
    share = rig.share(4 * GIB)
    path = rig.files.shares / share / name
    path.unlink()
    if content:
        path.write_bytes(content)
    client = rig.client(share, start=False)
    assert OUT_OF_MEMORY in (client.start(), client.take(1))
    assert f"gpu-dra-driver: cannot use {rig.directory}" in capfd.readouterr().err


def test_a_share_too_small_for_a_context_says_so(rig, capfd):
    assert rig.client(rig.share(256), start=False).start() == OUT_OF_MEMORY
    assert "a CUDA context counts as 320 MiB, for which this share of 256 MiB has no room" in capfd.readouterr().err


@pytest.mark.parametrize("size", [0, 100, 20000])
def test_the_limit_holds_after_anything_was_left_in_the_ledger(rig, size):
    share = rig.share(4 * GIB, request=50, limit=50)
    rig.files.ledger(share).write_bytes(random.Random(size).randbytes(size))
    client = rig.client(share)
    assert [client.take(5 * GIB), client.take(3 * GIB), client.launch(1000, 100)] == [OUT_OF_MEMORY, None, None]
    assert rig.used_mib(share) == 3 * GIB + rig.context_mib


def test_with_no_limit_cuda_has_all_but_the_drivers_reserve(workspace):
    with SimulatedRig(workspace, "h200:1") as rig:
        client = rig.client()
        found = client.memory()
        assert found["total"] == found["size"] == 143771 - 615
        assert [client.take(found["free"] + 2), client.take(found["free"])] == [OUT_OF_MEMORY, None]
        first, second = client.nvml_memory(rig.uuids[0])
        assert first == {"total": 143771, "used": 143771, "free": 0}
        assert second == first | {"used": 143771 - 615}
