"""A program that runs on a GPU, and answers in lines of JSON."""

import json
import os
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dra_driver.selftest.outcome import FailedError

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 15
_STDERR_TAIL_BYTES = 1500


@dataclass(frozen=True)
class TimeLimit:
    seconds: float
    began: float
    interrupted: threading.Event

    @property
    def has_passed(self) -> bool:
        return self.interrupted.is_set() or time.monotonic() > self.began + self.seconds


class GpuProgram:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], directory: Path, limit: TimeLimit
    ) -> None:
        self._limit = limit
        self._errors = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._unread = b""
        # In a session of its own, so that its workers can be told from other processes, and ended with it.
        self._child = subprocess.Popen(
            command,
            env=environment,
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            start_new_session=True,
        )
        self.pid = self._child.pid

    def send(self, function: str, *arguments: object) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):  # `receive` reports why
            self._child.stdin.write(json.dumps([function, *arguments]).encode() + b"\n")

    def receive(self) -> Any:
        assert self._child.stdout
        while b"\n" not in self._unread:
            if self._limit.has_passed:
                raise self._failure(f"had not answered when the check's {self._limit.seconds:.0f} s were over")
            if select.select([self._child.stdout], [], [], _POLL_SECONDS)[0]:
                if not (data := self._child.stdout.read(1 << 16)):
                    raise self._failure(self._ending())
                self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return json.loads(line)

    def call(self, function: str, *arguments: object) -> Any:
        self.send(function, *arguments)
        return self.receive()

    def finish(self) -> None:
        """A program that has given the right answers can still crash or hang on its way out."""
        assert self._child.stdin
        self._child.stdin.close()
        ending = self._ending()
        if self._child.returncode != 0:
            raise self._failure(ending)

    def kill(self) -> None:
        # Once it has been waited for, its process id may be reused.
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._ending()
        for file in (self._child.stdin, self._child.stdout, self._errors):
            if file:
                file.close()

    def _ending(self) -> str:
        try:
            status = self._child.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "does not end"
        return f"was ended by a signal ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"

    def _failure(self, what: str) -> FailedError:
        descriptor = self._errors.fileno()
        start = max(0, os.fstat(descriptor).st_size - _STDERR_TAIL_BYTES)
        tail = os.pread(descriptor, _STDERR_TAIL_BYTES, start).decode(errors="replace").strip()
        return FailedError(f"the program {what}" + (f": {tail}" if tail else ""))
