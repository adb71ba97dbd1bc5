"""Packs the driver, the wheels that it needs and tests/hardware: build.py ARCHIVE PYTHON_VERSION"""

import platform
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
LARGEST_MIB = 48
UNUSED = ("cel-expr-python", "py-rattler")
TESTS = (
    "hardware/**/*.py",
    "hardware/recordings/*.json",
    "support/*.py",
    "limiter/test_compute.py",
    "limiter/test_memory.py",
    "limiter/test_suspending.py",
)


def gather_wheels(directory: Path, python: str) -> None:
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    wanted = [each for each in project["dependencies"] if not each.startswith(UNUSED)]
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # Those that Ubuntu 20.04 and Red Hat 8 can load.
    platforms = [f"--platform=manylinux{glibc}_{platform.machine()}" for glibc in ("2014", "_2_17", "_2_24", "_2_28")]
    download = ["download", "--only-binary=:all:", f"--python-version={python}", *platforms, f"--dest={directory}"]
    subprocess.run([*pip, *download, f"--constraint={REPOSITORY}/constraints.txt", *wanted, "pytest"], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={directory}", REPOSITORY], check=True)


def main(archive: Path, python: str) -> None:
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        gather_wheels(Path(directory), python)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as kit:
            kit.write(Path(__file__).with_name("__main__.py"), "__main__.py")
            kit.writestr("platform", f"Python {python} on {platform.machine()}")
            kit.writestr("tests/__init__.py", "")  # or an installed package of that name would come first
            for wheel in sorted(Path(directory).glob("*.whl")):
                kit.write(wheel, f"wheels/{wheel.name}")
            for path in sorted(path for pattern in TESTS for path in (REPOSITORY / "tests").glob(pattern)):
                kit.write(path, path.relative_to(REPOSITORY))
    size_mib = archive.stat().st_size / 2**20
    if size_mib >= LARGEST_MIB:
        sys.exit(f"error: {archive} has {size_mib:.1f} MiB, and must stay under {LARGEST_MIB}")
    print(f"{archive}: {size_mib:.1f} MiB, for Python {python}")


main(Path(sys.argv[1]), sys.argv[2])
