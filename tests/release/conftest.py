import subprocess
import sys

import pytest

from tests.release.building import IMAGE, VERSION, make_release
from tests.support import REPOSITORY


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    result = make_release(directory, f"IMAGE={IMAGE}", f"TAG=v{VERSION}")
    assert result.returncode == 0, result.stdout + result.stderr
    return directory


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Gives the bin/ of a new virtual environment with that wheel. No compiler, nor any other program, is on PATH."""

    def install(wheel):
        venv = tmp_path_factory.mktemp("venv")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        start = ["env", f"--chdir={venv}", f"PATH={venv}/bin", sys.executable, "-m"]
        python = f"--python={venv}/bin/python"
        wanted = ["--quiet", "--only-binary=:all:", f"--constraint={REPOSITORY}/constraints.txt", wheel]
        # uv only saves time here: pip installs whatever is still missing.
        subprocess.run([*start, "uv", "pip", "install", python, *wanted], check=False)
        subprocess.run([*start, "pip", python, "install", "--no-compile", *wanted], check=True)
        return venv / "bin"

    return install
