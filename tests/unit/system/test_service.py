"""How a long-running command ends."""

import subprocess
import sys

PROGRAM = """
import atexit, os, sys
from dra_driver.system.service import without_finalizing

class AbortsWhenFinalized:
    def __del__(self, abort=os.abort):
        abort()

with without_finalizing():
    atexit.register(print, "cleaned up", end="")
    {}
"""


def run(line):
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(line)], capture_output=True, text=True, check=False)
    return done.returncode, done.stdout


def test_a_success_runs_exit_handlers_and_skips_finalization():
    assert run("kept = AbortsWhenFinalized()") == (0, "cleaned up")


def test_a_failure_keeps_its_status():
    assert run("sys.exit(3)") == (3, "cleaned up")
