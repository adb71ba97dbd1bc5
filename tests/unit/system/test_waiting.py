import threading
from contextlib import contextmanager, suppress

import pytest

from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.concurrency.serial_executor import SerialExecutor, StuckError
from dra_driver.system.concurrency.thread_pool import ThreadPool
from tests.support import eventually


def test_pauses_double_up_to_the_longest_and_differ_between_nodes():
    histories = [[backoff.failed() for _ in range(6)] for backoff in (Backoff(1, 10) for _ in range(20))]
    for history in histories:
        assert all(most / 2 <= pause <= most for pause, most in zip(history, [1, 2, 4, 8, 10, 10], strict=True))
    assert len({history[-1] for history in histories}) == 20


def test_a_success_ends_the_pause_and_its_growth():
    backoff = Backoff(100, 1000)
    backoff.failed()
    assert backoff.remaining
    backoff.reset()
    assert (backoff.remaining, backoff.failed() <= 100) == (0, True)


def test_a_serial_executor_gives_results_and_errors_as_a_call_does():
    executor = SerialExecutor(60)
    with pytest.raises(ZeroDivisionError):
        executor.run(lambda: 1 / 0)
    assert executor.run(lambda: 7) == 7


def works(executor):
    with suppress(StuckError):
        return executor.run(lambda: True)
    return False


def test_while_a_call_hangs_no_other_begins():
    executor, release, begun = SerialExecutor(0.2), threading.Event(), []
    for call in (release.wait, lambda: begun.append(1)):
        with pytest.raises(StuckError):
            executor.run(call)
    release.set()
    eventually(lambda: works(executor))
    assert not begun


def test_a_call_that_was_given_up_on_before_it_began_never_does():
    release, begun = threading.Event(), []

    @contextmanager
    def guard():
        release.wait()
        yield

    executor = SerialExecutor(0.2, guard)
    with pytest.raises(StuckError):
        executor.run(lambda: begun.append(1))
    release.set()
    eventually(lambda: works(executor))
    assert not begun


def test_a_pool_is_no_larger_than_allowed_and_idle_when_its_work_is_done():
    pool, release, threads = ThreadPool(3), threading.Event(), set()

    def work(number):
        threads.add(threading.current_thread())
        release.wait()
        return 6 // number

    failing, *jobs, cancelled = [pool.submit(work, number) for number in range(8)]
    eventually(lambda: len(threads) == 3)
    assert cancelled.cancel()
    release.set()
    assert [job.result() for job in jobs] == [6, 3, 2, 1, 1, 1]
    assert isinstance(failing.exception(), ZeroDivisionError)
    assert len(threads) == 3
    eventually(pool.is_idle)
    assert pool.submit(work, 6).result() == 1


def test_a_rush_leaves_only_a_few_threads():
    pool, together = ThreadPool(100), threading.Barrier(100)
    jobs = [pool.submit(lambda: (together.wait(), threading.current_thread())[1]) for _ in range(100)]
    threads = {job.result() for job in jobs}
    eventually(lambda: sum(thread.is_alive() for thread in threads) < 20)
