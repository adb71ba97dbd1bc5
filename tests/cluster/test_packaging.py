"""An installed copy works far from the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import REPOSITORY


def pip(python, *arguments):
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "--quiet", *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works(tmp_path, source):
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    if source == "wheel":
        # From a copy, since the build would replace the simulator under the other tests.
        hidden = shutil.ignore_patterns(".*", "built", "__pycache__")
        pip(
            python,
            "wheel",
            "--no-deps",
            "--wheel-dir",
            tmp_path,
            shutil.copytree(REPOSITORY, tmp_path / "copy", ignore=hidden),
        )
        shutil.rmtree(tmp_path / "copy")
        (package,) = tmp_path.glob("*.whl")
    elif (REPOSITORY / ".git").exists():
        package = f"git+{REPOSITORY.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    # uv only saves time here: pip installs whatever declared dependency is still missing.
    pinned = ["--constraint", REPOSITORY / "constraints.txt"]
    declared = ["--python", python, "--requirement", REPOSITORY / "pyproject.toml"]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "--quiet", *declared, *pinned], check=False)
    pip(python, "install", "--no-compile", *pinned, package)

    if source == "git":
        # The rest of the two builds is the same, so it is enough that the simulator was built.
        command = [python.parent / "dra-driver", "slices", "--node=l4", "--kubernetes=1.36.3"]
        assert "gpu-0" in subprocess.check_output(command, cwd=tmp_path, text=True)
        return
    for folder in ("scripts", "examples"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    environment = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}", "PYTHONDONTWRITEBYTECODE": ""}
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
