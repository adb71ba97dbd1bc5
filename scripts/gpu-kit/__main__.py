"""Runs the driver's self-test and hardware tests on this machine's idle GPUs. It changes no setting of a GPU.

It needs no network and installs nothing. DIRECTORY gets report.json, recording.json and log.txt.
"""

import argparse
import platform
import sys
import tempfile
import zipfile
from pathlib import Path


def unpack(archive: zipfile.ZipFile, directory: Path) -> None:
    for entry in archive.infolist():
        path = Path(archive.extract(entry, directory))
        if entry.external_attr >> 16 & 0o100:
            path.chmod(0o755)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--driver-root", type=Path, help="where NVIDIA's driver is, if in no usual place")
    parser.add_argument("--only", action="append", default=[], metavar="CHECK", help="those whose names begin so")
    parser.add_argument("--time-limit", type=float, default=450, metavar="SECONDS", help="for all (default: 450)")
    options = parser.parse_args()
    with zipfile.ZipFile(Path(__file__).parent) as kit, tempfile.TemporaryDirectory(prefix="gpu-kit-") as directory:
        wanted = kit.read("platform").decode()
        found = f"Python {sys.version_info.major}.{sys.version_info.minor} on {platform.machine()}"
        if found != wanted:
            sys.exit(f"error: this kit is for {wanted}, and this is {found}")
        Path(directory).chmod(0o755)  # some tests run as other users
        unpack(kit, Path(directory))
        for path in Path(directory).glob("wheels/*.whl"):
            with zipfile.ZipFile(path) as wheel:
                unpack(wheel, Path(directory))
        # Not by PYTHONPATH, so that frameworks' processes have this Python's own packages and none of these.
        sys.path.insert(0, directory)
        from tests.hardware.kit import run_kit

        return run_kit(options.directory, options.driver_root, options.only, options.time_limit)


sys.exit(main())
