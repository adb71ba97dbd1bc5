"""How the limiter's check makes way for a change to any of the node's GPUs, in this plugin or one that overlaps it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.concurrency.waiting import wait_for

_CHECK = "limiter-check"
_CHANGE = "limiter-check/change"
_LONGEST_WAIT_SECONDS = 2


class CheckLock:
    """A CUDA process opens every GPU, and an open GPU cannot switch its MIG mode."""

    def __init__(self, state_directory: Path) -> None:
        self._locks = Locks(state_directory / "locks")

    def checking(self) -> AbstractContextManager[None]:
        """Its holder must keep asking `is_change_due`, and end its process if so."""
        return self._locks.hold([_CHECK])

    def is_change_due(self) -> bool:
        return self._locks.is_held(_CHANGE)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Begins once a check's process has ended, unless that is stuck. Changes do not wait for each other."""
        with self._locks.hold([_CHANGE], shared=True):
            wait_for(lambda: not self._locks.is_held(_CHECK), _LONGEST_WAIT_SECONDS, every=0.002)
            yield
