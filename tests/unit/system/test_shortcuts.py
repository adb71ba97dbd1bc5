"""What is kept to save time gives what working it out again would."""

import json
import os
import threading
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.model.hardware.gpu import ComputeMode
from dra_driver.model.state.record import DeviceRef, GpuRecord, OriginalSettings, PreparedClaim, PreparedDevice
from dra_driver.node.store.record_text import RecordText
from dra_driver.system.caches import Memo, Scan
from dra_driver.system.concurrency.serial_executor import SerialExecutor, StuckError
from tests.support import eventually

HOLDINGS = st.builds(
    PreparedClaim,
    namespace=st.text(max_size=3),
    name=st.just("c"),
    uses=st.just((PreparedDevice(device="gpu-0", ref=DeviceRef(gpu="u")),)),
    released=st.booleans(),
    uncounted=st.none(),
)


@given(st.lists(st.tuples(st.text(max_size=2), st.none() | HOLDINGS, st.none() | st.sampled_from(ComputeMode))))
def test_a_records_text_follows_each_change_and_has_the_checksum_of_the_whole(changes):
    text, claims = RecordText(), {}
    for uid, holding, mode in changes:
        claims = {key: each for key, each in (claims | {uid: holding}).items() if each}
        record = GpuRecord(boot_id='b"', claims=claims, found=OriginalSettings(compute_mode=mode))
        stored, whole = json.loads(written := text.of(record)), record.model_dump(mode="json", exclude_none=True)
        assert stored == whole | {"checksum": zlib.crc32(json.dumps(whole, sort_keys=True).encode())}
        assert list(RecordText().parse(written).claims.items()) == list(claims.items())


def test_a_scan_is_repeated_only_after_a_change(tmp_path):
    looks = []

    def look(note):
        note(str(tmp_path))
        note(str(tmp_path / "later"))
        looks.append(found := os.listdir(tmp_path))
        return found

    scan = Scan(look)
    eventually(lambda: scan.result() is scan.result())
    count = len(looks)
    assert (scan.result(), len(looks)) == ([], count)
    (tmp_path / "later").mkdir()
    assert scan.result() == ["later"]


def test_a_memo_keeps_the_last_result_of_each_subject():
    memo = Memo()
    first = memo.of("a", sorted, [2, 1])
    assert memo.of("b", sorted, [3]) == [3]
    assert memo.of("a", sorted, [2, 1]) is first
    assert memo.of("a", sorted, [2, 1], reverse=True) == [2, 1]


def test_a_call_that_was_given_up_on_before_it_began_is_never_made():
    guard, calls = threading.Lock(), []
    executor = SerialExecutor(0.05, lambda: guard)
    with guard, pytest.raises(StuckError):
        executor.run(lambda: calls.append("late"))

    def works():
        try:
            return executor.run(lambda: True)
        except StuckError:
            return False

    eventually(works)
    assert calls == []
