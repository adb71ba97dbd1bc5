import errno
import threading

import pytest

from dra_driver.model.common.errors import DriverError
from dra_driver.system.concurrency.workers import crashing_workers, supervise
from tests.support import eventually
from tests.support.clock import FakeClock, SkippingClock


@pytest.fixture
def stop():
    stop = threading.Event()
    yield stop
    stop.set()


def failing(errors, then):
    """Work that raises each of `errors` in turn. Its next run sets `then`, and lasts."""
    errors = iter(errors)

    def work(stop):
        if error := next(errors, None):
            raise error
        then.set()
        stop.wait()

    return work


def test_a_worker_starts_again_after_growing_pauses(stop):
    clock, lasts = SkippingClock(), threading.Event()
    worker = supervise("a", failing([KeyError] * 4, lasts), stop, clock)
    lasts.wait()
    pauses = filter(None, clock.pauses)
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, [0.5, 1, 2, 4], strict=True))
    assert (worker.name, worker.is_alive(), crashing_workers()) == ("a", True, [])
    stop.set()
    worker.join(60)
    assert not worker.is_alive()


def test_a_worker_does_not_run_during_its_pause(stop):
    clock, lasts = FakeClock(), threading.Event()
    worker = supervise("a", failing([KeyError], lasts), stop, clock)
    eventually(lambda: any(clock.pauses))
    assert not lasts.is_set()
    clock.advance(1)
    assert lasts.wait(60)
    assert worker.is_alive()


def test_five_crashes_count_until_a_run_has_lasted(stop):
    clock, lasts = SkippingClock(), threading.Event()
    supervise("a", failing([KeyError] * 5, lasts), stop, clock)
    lasts.wait()
    assert crashing_workers() == ["a"]
    clock.advance(121)
    assert crashing_workers() == []


def test_rare_crashes_do_not_add_up(stop):
    clock, lasts = SkippingClock(), threading.Event()
    rare = (clock.advance(121) or KeyError for _ in range(20))
    supervise("a", failing(rare, lasts), stop, clock)
    lasts.wait()
    assert crashing_workers() == []


@pytest.mark.parametrize(
    ("error", "crashing"),
    [
        (DriverError("cannot reach the API server"), []),
        (OSError(errno.ENOSPC, "the disk is full"), []),
        (OSError(errno.EMFILE, "the process has leaked its descriptors"), ["a"]),
    ],
)
def test_only_what_a_restart_may_mend_is_a_crash(stop, error, crashing):
    lasts = threading.Event()
    worker = supervise("a", failing([error] * 5, lasts), stop, SkippingClock())
    lasts.wait()
    assert crashing_workers() == crashing
    stop.set()
    worker.join()
