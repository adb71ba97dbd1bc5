"""Source archives and wheels, built by the hatchling that constraints.txt pins."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Literal


def build(kind: Literal["sdist", "wheel"], source: Path, directory: Path) -> Path:
    # The limiter's debugging information would name the directory that it was built in.
    compiler = f"{os.environ.get('CC', 'cc')} -ffile-prefix-map={source}=."
    command = [sys.executable, "-m", "hatchling", "build", f"--target={kind}", f"--directory={directory}"]
    earlier = set(directory.glob("*"))
    subprocess.run(command, cwd=source, env=os.environ | {"CC": compiler}, check=True)
    (built,) = set(directory.glob("*")) - earlier
    return built


def unpack(sdist: Path, directory: Path) -> Path:
    directory.mkdir()
    subprocess.run(["tar", "-xzf", sdist, "--strip-components=1", "-C", directory], check=True)
    return directory
