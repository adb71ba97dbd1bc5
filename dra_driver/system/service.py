"""Ending and restarting a long-running command."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn


def stop_on_signal() -> threading.Event:
    """Set by SIGTERM or SIGINT."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From a thread, since the handler may interrupt a wait that holds the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def start_afresh() -> NoReturn:
    """In the same process, so that no container restarts. No thread, library or file stays but the standard three."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # such as that of the listing itself
            os.set_inheritable(descriptor, descriptor <= 2)
    os.execv(sys.executable, sys.orig_argv)
