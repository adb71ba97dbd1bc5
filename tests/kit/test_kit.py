"""The kit, built and then run from its archive by a Python that has no packages and no network."""

import json
import subprocess
import sys
import venv
import zipfile

import pytest

from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus
from tests.hardware.replay import replay
from tests.support import REPOSITORY


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """The command that runs it."""
    directory = tmp_path_factory.mktemp("kit")
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    subprocess.run(
        [sys.executable, REPOSITORY / "scripts/gpu-kit/build.py", directory / "kit.pyz", version], check=True
    )
    venv.create(directory / "python", symlinks=True)
    return ["unshare", "--map-root-user", "--net", directory / "python/bin/python", directory / "kit.pyz"]


@pytest.fixture
def machine(workspace):
    return install_driver(workspace / "driver", parse_gpus("h100"), seed="kit")


def run(kit, workspace, *only):
    options = [f"--driver-root={workspace}/driver", *(f"--only={name}" for name in only)]
    ended = subprocess.run([*kit, "out", *options], cwd=workspace, env={"PATH": "/usr/bin:/bin"}, check=False)
    checks = json.loads((workspace / "out/report.json").read_text())["checks"]
    return ended.returncode, {check["name"]: check["status"] for check in checks}


def test_writes_a_report_a_log_and_a_recording_that_replays(kit, machine, workspace):
    status, checks = run(kit, workspace, "memory-limit", "mig", "recording", "tests")
    assert status == 0
    for name in ("gpu-0/memory-limit", "recording", "tests/test_the_simulator_answers_as_this_gpu_does"):
        assert checks[name] == "passed"
    assert checks["gpu-0/mig"] == "skipped"
    assert {path.name for path in (workspace / "out").iterdir()} == {"report.json", "recording.json", "log.txt"}
    assert replay(json.loads((workspace / "out/recording.json").read_text()), workspace / "again") == {}


def test_goes_on_after_a_failure(kit, machine, workspace):
    machine.miscompute(0)
    status, checks = run(kit, workspace, "events", "recording")
    assert status == 1
    assert [checks[name] for name in ("gpu-0/whole-gpu", "gpu-0/events", "recording")] == [
        "failed",
        "passed",
        "skipped",
    ]


def test_refuses_another_version_of_python(kit, workspace):
    with zipfile.ZipFile(kit[-1]) as archive, zipfile.ZipFile(workspace / "other.pyz", "w") as other:
        other.writestr("__main__.py", archive.read("__main__.py"))
        other.writestr("platform", "Python 3.99 on x86_64")
    ended = subprocess.run([*kit[:-1], workspace / "other.pyz", workspace], capture_output=True, text=True, check=False)
    assert "this kit is for Python 3.99" in ended.stderr
