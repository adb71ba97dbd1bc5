"""What the files of a release hold, and what `make release` refuses."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
import yaml
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from dra_driver.model.common.errors import DriverError
from scripts.release.project import agreed_version
from tests.release.building import CHART, IMAGE, KUBECTL_WHEEL, MANIFEST, SBOM, SDIST, VERSION, WHEEL, make_release
from tests.support import REPOSITORY, helm

FILES = {WHEEL, SDIST, KUBECTL_WHEEL, CHART, MANIFEST, SBOM}


def contents(path):
    """An archive's files by name, or else the file itself."""
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    if path.suffix in (".gz", ".tgz"):
        with tarfile.open(path) as archive:
            return {each.name.partition("/")[2]: archive.extractfile(each).read() for each in archive}
    return {path.name: path.read_bytes()}


def test_every_file_has_the_version_in_its_name_and_a_checksum(dist):
    assert {path.name for path in dist.iterdir()} == FILES | {"SHA256SUMS"}
    checked = subprocess.check_output(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=dist, text=True)
    assert {line.partition(":")[0] for line in checked.splitlines()} == FILES


def test_no_file_names_a_directory_of_this_machine(dist):
    places = [f"{REPOSITORY}/", f"{sys.prefix}/", f"{Path.home()}/.cache", f"{Path(tempfile.gettempdir())}/tmp"]
    built = {name: data for file in FILES for name, data in contents(dist / file).items()}
    # Copies of the checkout's own files are the same on any machine.
    built = {name: data for name, data in built.items() if "/built/" in name or not (REPOSITORY / name).exists()}
    assert "dra_driver/gpu/limiter/built/libgpu-limiter.so" in built
    assert [(name, place) for name, data in built.items() for place in places if place.encode() in data] == []


def test_the_source_archive_has_no_build_outputs_and_builds_the_wheel(dist, tmp_path):
    names = contents(dist / SDIST)
    assert [name for name in names if re.search(r"(^|/)(built|dist|__pycache__|\.venv)/|\.(so|o|pyc)$", name)] == []
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", dist / SDIST]
    subprocess.run(pip, cwd=tmp_path, check=True)
    assert contents(tmp_path / WHEEL).keys() == contents(dist / WHEEL).keys()


def test_the_chart_and_the_manifest_run_the_image_of_this_version(dist):
    chart = yaml.safe_load(contents(dist / CHART)["Chart.yaml"])
    assert (chart["version"], chart["appVersion"]) == (VERSION, VERSION)
    for text in (helm.helm("template", helm.NAME, dist / CHART).stdout, (dist / MANIFEST).read_text()):
        assert set(re.findall(r'(?m)^ +image: "(.*)"', text)) == {f"{IMAGE}:{VERSION}"}


def test_the_sbom_lists_what_the_image_pins(dist):
    text = (dist / SBOM).read_text()
    bom = json.loads(text)
    assert JsonStrictValidator(SchemaVersion.from_version(bom["specVersion"])).validate_str(text) is None
    assert bom["metadata"]["component"]["version"] == VERSION
    pinned = re.findall(r"(?m)^(\S+)==(\S+)", (REPOSITORY / "image/requirements.txt").read_text())
    assert pinned
    assert {each["purl"] for each in bom["components"]} == {f"pkg:pypi/{name}@{version}" for name, version in pinned}


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        (f"TAG=v{VERSION}1", f"the tag is v{VERSION}1, but pyproject.toml has {VERSION}"),
        (f"IMAGE={IMAGE}:latest", "with no tag or digest"),
        ("IMAGE=example.com/Team/driver", "in lower case"),
    ],
)
def test_a_bad_variable_is_refused(tmp_path, variable, cause):
    result = make_release(tmp_path, "TAG=", variable)
    assert result.returncode
    assert cause in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("file", "start", "cause"),
    [
        ("charts/gpu-dra-driver/Chart.yaml", "version: ", "^version in Chart.yaml is"),
        ("charts/gpu-dra-driver/Chart.yaml", "appVersion: ", "^appVersion in Chart.yaml is"),
        ("pyproject.toml", 'version = "', "it must be three numbers"),
    ],
)
def test_a_version_that_differs_is_refused(tmp_path, file, start, cause):
    shutil.copytree(REPOSITORY / "charts", tmp_path / "charts")
    shutil.copy(REPOSITORY / "pyproject.toml", tmp_path)
    (tmp_path / file).write_text((REPOSITORY / file).read_text().replace(start + VERSION, f"{start}{VERSION}rc1"))
    with pytest.raises(DriverError, match=cause):
        agreed_version(tmp_path, "")
