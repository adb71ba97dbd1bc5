"""Runs a Python script in a process that ends with the thread that started it, and is the first to be OOM-killed.

It is run by its path, as `python expendable.py PARENT_PID SCRIPT ARGUMENT...`, and needs only the standard library.
"""

import ctypes
import os
import resource
import runpy
import signal
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1


def main() -> None:
    _, parent, *sys.argv = sys.argv
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != int(parent):
        sys.exit("its parent has ended")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
