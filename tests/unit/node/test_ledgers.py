"""The driver's side of a share's files, whatever a tenant does to them."""

import fcntl
import os
import random
import signal
import struct
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.gpu.limiter.layout import offset_of, pack, pack_limits, size_of, unpack, unpack_limits
from dra_driver.model.state.record import ShareBounds
from dra_driver.model.state.tenant import Tenant
from dra_driver.node.limits.compute_throttler import ComputeThrottler
from dra_driver.planning.prepare.allowances import allowances

BOUNDS = ShareBounds(memory_mib=4096, context_mib=320, compute_request=25, compute_limit=100, qos="high")
NOW = 5000 * 10**9


@pytest.fixture
def files(tmp_path):
    files = LimiterFiles(tmp_path)
    for name in ("hostile", "honest"):
        files.provide(Tenant(name, "GPU-a", BOUNDS))
    return files


def allowed(files, name):
    return unpack("share_limits", (files.shares / name / "limits").read_bytes()).allowance.permille


def test_files_in_use_stay_and_only_the_ledger_is_writable(files):
    def state():
        return {path.name: (path.stat().st_ino, path.stat().st_mode & 0o777) for path in files.shares.glob("honest/*")}

    before = state()
    LimiterFiles(files.directory.parent).provide(Tenant("honest", "GPU-a", BOUNDS))
    assert state() == before
    assert (before["limits"][1], before["ledger"][1], files.directory.stat().st_mode & 0o777) == (0o644, 0o666, 0o700)


def test_the_layouts_never_change():
    """Containers keep an older library through an upgrade."""
    assert pack_limits(Tenant("name", "GPU-a", BOUNDS)) == struct.pack(
        "II48sQQII56xQ48x", 1, 2, b"GPU-a", 4 << 30, 320 << 20, 25, 100, 1
    )
    assert pack("share_allowance", permille=1, speed_permille=2, until=3) == struct.pack("IIQ", 1, 2, 3)
    measured = pack("share_measurement", bytes=1, joint_bytes=2, joint_shares=3, began_at=4)
    assert (offset_of("share_limits", "measured"), measured) == (104, struct.pack("4Q", 1, 2, 3, 4))
    members = ("paid_until", "held_at", "busy_at", "processes", "ticks", "memory", "called_at", "reports")
    assert [offset_of("share_ledger", member) for member in members] == [0, 8, 16, 24, 32, 4128, 8224, 8248]
    assert [offset_of("share_limits", member) for member in ("margin", "request", "turn")] == [144, 152, 168]
    assert size_of("share_report") == 64
    assert size_of("share_ledger") <= 12 << 10  # the file systems that earlier releases have mounted


@given(st.integers(0, 87), st.binary(max_size=20), st.sampled_from([0, 50, 200]))
def test_any_bytes_as_limits(place, noise, length):
    sound = pack_limits(Tenant("name", "GPU-a", BOUNDS))
    assert unpack_limits("name", sound) == Tenant("name", "GPU-a", BOUNDS)
    tenant = unpack_limits("name", (sound[:place] + noise + sound[place + len(noise) :])[:length])
    assert tenant is None or (length == 200 and tenant.bounds.compute_request <= 100)


@given(st.randoms(use_true_random=True), st.integers(0, 9000), st.booleans())
def test_no_ledger_can_take_from_a_neighbour_what_it_booked(noise, length, current):
    lap = NOW // 10**6 // 1024 & 0xFFF
    ticks = [(lap - noise.randrange(2)) << 20 | noise.choice([0, 1, 255, noise.getrandbits(20)]) for _ in range(1024)]
    data = pack("share_ledger", busy_at=NOW, ticks=ticks) if current else noise.randbytes(9000)
    hostile = ledger.parse_activity(data[:length], NOW)
    honest = ledger.parse_activity(pack("share_ledger", held_at=NOW), NOW)
    given_out = allowances({"hostile": BOUNDS, "honest": BOUNDS}, {"hostile": hostile, "honest": honest})
    assert given_out["honest"].part >= 0.5
    assert all(0 <= each.speed <= 1 and 0 < each.part <= 1 for each in given_out.values())


def test_memory_counts_only_while_its_entry_is_locked(files):
    path = files.ledger("hostile")
    path.write_bytes(pack("share_ledger", processes=3, memory=[5, 7, 2**64 - 1]))
    with path.open("r+b") as owner:
        assert ledger.memory_used(path) == 0
        fcntl.lockf(owner, fcntl.LOCK_EX, 8, offset_of("share_ledger", "memory", 1))
        assert ledger.memory_used(path) == 7


@pytest.mark.parametrize("deed", ["noise", "empty", "huge", "reserved", "gone", "leased", "locked"])
def test_the_throttler_serves_the_others_whatever_one_tenant_does(files, deed):
    path = files.ledger("hostile")
    files.ledger("honest").write_bytes(pack("share_ledger", held_at=time.monotonic_ns() + 400_000_000))
    previous = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with path.open("r+b", buffering=0) as file, (path.parent / "limits").open("rb") as limits:
        {
            "noise": lambda: file.write(random.Random(1).randbytes(9000)),
            "empty": lambda: file.truncate(0),
            "huge": lambda: file.truncate(1 << 40),
            "reserved": lambda: os.posix_fallocate(file.fileno(), 0, 1 << 24),
            "gone": path.unlink,
            "leased": lambda: [
                fcntl.fcntl(each, fcntl.F_SETLEASE, kind)
                for each, kind in ((file, fcntl.F_WRLCK), (limits, fcntl.F_RDLCK))
            ],
            "locked": lambda: fcntl.lockf(file, fcntl.LOCK_EX) or fcntl.flock(limits, fcntl.LOCK_EX),
        }[deed]()
        assert ComputeThrottler(files.directory.parent).renew()
        assert ledger.memory_used(path) == 0
        assert os.fstat(file.fileno()).st_size <= size_of("share_ledger")
    signal.signal(signal.SIGIO, previous)
    assert allowed(files, "honest") == 1000
