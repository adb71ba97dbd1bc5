"""Ending and restarting a long-running command."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn


def stop_on_signal() -> threading.Event:
    """Set by SIGTERM or SIGINT."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, since the handler may interrupt a wait that holds the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@contextmanager
def without_finalizing() -> Iterator[None]:
    """After a success, the process ends as soon as the exit handlers that were registered in here have run.

    While Python finalizes, it ends each daemon thread that wants the GIL. Within gRPC's C++ code, that aborts.
    """

    def end() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)

    atexit.register(end)
    try:
        yield
    except BaseException:
        atexit.unregister(end)
        raise


def start_afresh() -> NoReturn:
    """In the same process, so that no container restarts. No thread, library or file stays but the standard three."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # such as that of the listing itself
            os.set_inheritable(descriptor, descriptor <= 2)
    os.execv(sys.executable, sys.orig_argv)
