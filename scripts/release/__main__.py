"""Checks the version, builds every file from the source archive, and adds their checksums."""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from dra_driver.model.common.errors import DriverError
from scripts.release import chart, kubectl_package, manifest, packages, sbom
from scripts.release.project import agreed_version, read_project

REPOSITORY = Path(__file__).parents[2]


def write_checksums(directory: Path) -> None:
    """As sha256sum writes them."""
    lines = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in sorted(directory.iterdir())]
    (directory / "SHA256SUMS").write_text("".join(lines))


def release(dist: Path, image: str, tag: str) -> None:
    """Leaves `dist` alone unless every file could be built."""
    stem = f"{read_project(REPOSITORY)['name']}-{agreed_version(REPOSITORY, tag)}"
    if image:
        chart.check_image_repository(image)
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory).resolve()
        built = work / "dist"
        source = packages.unpack(packages.build("sdist", REPOSITORY, built), work / "source")
        # First, while the source has no native files.
        packages.build("wheel", kubectl_package.write_project(source, work / "kubectl-gpu"), built)
        packages.build("wheel", source, built)
        packaged = chart.package(source, image, built)
        (built / f"{stem}.yaml").write_text(manifest.render(packaged))
        (built / f"{stem}.cdx.json").write_text(sbom.describe(source))
        write_checksums(built)
        dist.mkdir(parents=True, exist_ok=True)
        for path in sorted(built.iterdir()):
            print(shutil.copy(path, dist))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dist", type=Path, help="Where the files go.")
    parser.add_argument("--image", default="", help="The image's repository. If empty, the chart's own value.")
    parser.add_argument("--tag", default="", help="The git tag that is released, if any.")
    arguments = parser.parse_args()
    try:
        release(arguments.dist, arguments.image, arguments.tag)
    except (DriverError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


main()
