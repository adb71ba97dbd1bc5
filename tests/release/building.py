"""`make release`, and the names of its files."""

import platform
import subprocess
import sys
import tomllib

from tests.support import REPOSITORY

VERSION = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
IMAGE = "registry.example.com:5000/team/driver"

WHEEL = f"gpu_dra_driver-{VERSION}-py3-none-linux_{platform.machine()}.whl"
SDIST = f"gpu_dra_driver-{VERSION}.tar.gz"
KUBECTL_WHEEL = f"kubectl_gpu-{VERSION}-py3-none-any.whl"
CHART = f"gpu-dra-driver-{VERSION}.tgz"
MANIFEST = f"gpu-dra-driver-{VERSION}.yaml"
SBOM = f"gpu-dra-driver-{VERSION}.cdx.json"


def make_release(dist, *variables):
    """With the environment that runs the tests, which make must not install into again."""
    environment = [f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.installed-dev"]
    command = ["make", "release", *environment, f"DIST={dist}", *variables]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
