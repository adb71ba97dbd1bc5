"""The installed wheel works far from the checkout."""

import os
import re
import shutil
import subprocess

from tests.release.building import VERSION, WHEEL
from tests.support import REPOSITORY


def test_the_installed_wheel_runs_the_demo(dist, install, tmp_path):
    programs = install(dist / WHEEL)
    assert subprocess.check_output([programs / "dra-driver", "--version"], text=True).strip() == VERSION
    for folder in ("scripts", "examples"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONDONTWRITEBYTECODE": ""}
    shown = subprocess.check_output([tmp_path / "scripts/demo.sh"], cwd=tmp_path, env=environment, text=True)
    every_mode = [
        r"(?s)share-(?!mps)\S+ +main +node-0 +(gpu-\d) .*share-(?!mps)\S+ +main +node-0 +\1 ",
        r"share-mps-\S+ +main +node-0 +gpu-4 .* 20480M,25%",
        r"off +EXCLUSIVE_PROCESS +Default +1",
        r"off +DEFAULT +Long +0",
        r"on +DEFAULT +Default +1 +2g.20gb@\d 1g.10gb@\d",
    ]
    assert [row for row in every_mode if not re.search(row, shown)] == []
    assert "Every GPU is as it was." in shown

    def outline(text):
        """Which GPU a pod gets, and the end of its name, are left to chance."""
        picture = text.partition("$ kubectl gpu top node -d\n")[2].partition("```")[0]
        return sorted(
            re.sub(r"\[.*\]|gpu-\d|\b[abc] |-\w{8,10}-\w{5}\b", "", line)
            for line in picture.splitlines()
            if "  -" not in line[:3] and "default/share" not in line
        )

    assert "Nearest that would fit" in shown
    assert outline(shown) == outline((REPOSITORY / "README.md").read_text()), "run `make readme-picture`"
