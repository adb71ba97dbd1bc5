"""How long a prepare waits before it leaves the next try to kubelet."""

from contextlib import nullcontext
from dataclasses import fields
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest

from dra_driver.kube.api import ApiError
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.planning.prepare.conflicts import OccupiedError
from tests.support.clock import SkippingClock


@pytest.fixture(autouse=True)
def no_files(monkeypatch):
    monkeypatch.setattr("dra_driver.node.prepare.preparer.RecordStore", lambda *_: Mock(lock_claim=nullcontext))
    monkeypatch.setattr("dra_driver.node.prepare.preparer.CdiSpecs", Mock())
    monkeypatch.setattr("dra_driver.node.prepare.preparer.ResetStore", Mock())


def preparer_whose_api_raises(error, poll_seconds):
    api = SimpleNamespace(clock=SkippingClock(), time_limit=nullcontext, find=Mock(side_effect=error))
    parts = {each.name: MagicMock() for each in fields(ClaimPreparer)}
    return ClaimPreparer(**parts | {"settings": SimpleNamespace(poll_seconds=poll_seconds), "api": api})


@pytest.mark.parametrize(("poll_seconds", "longest"), [(5, 5), (60, 10)])
@pytest.mark.parametrize("error", [OccupiedError("in use"), ApiError("unavailable", 503), ApiError("no answer")])
def test_what_may_pass_is_waited_for_one_poll_and_at_most_ten_seconds(error, poll_seconds, longest):
    preparer = preparer_whose_api_raises(error, poll_seconds)
    with pytest.raises(type(error)):
        preparer.prepare("team", "claim", "uid")
    assert longest - 2 <= sum(preparer.api.clock.pauses) <= longest
    assert preparer.scan_due.set.call_count == isinstance(error, OccupiedError)


@pytest.mark.parametrize("status", [403, 429])
def test_a_refusal_is_not_tried_again(status):
    preparer = preparer_whose_api_raises(ApiError("refused", status), 10)
    with pytest.raises(ApiError):
        preparer.prepare("team", "claim", "uid")
    assert (preparer.api.find.call_count, preparer.api.clock.pauses) == (1, [])
