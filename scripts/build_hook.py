"""Compiles the limiter and the simulator into the package when it is built or installed."""

import platform
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run(
            ["make", "--silent", "-j4", "assets", f"HEADER_PYTHON={sys.executable}"], cwd=self.root, check=True
        )
        # No native file links to Python, so one wheel serves every version of it.
        build_data |= {"pure_python": False, "tag": f"py3-none-linux_{platform.machine()}"}
