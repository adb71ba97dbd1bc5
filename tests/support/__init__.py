import subprocess
import sys
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def outside_data(name):
    """Others' files, which are test input and no part of the project."""
    path = REPOSITORY.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"needs the outside test data {name}")
    return path


def eventually(check, seconds=60, every=None):
    """The first true result of `check`. The limit only ends a test that has failed.

    A long wait looks less often, since each look takes the processor from what it waits for.
    """
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still {result!r}"
        time.sleep(every or min(max(0.05, waited / 20), 0.25))
    return result


def dra_driver(*arguments, check=True, **options):
    command = [sys.executable, "-m", "dra_driver", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result
