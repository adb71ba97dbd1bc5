"""What pyproject.toml says of the project, and the check that the chart and the tag say the same."""

import re
import tomllib
from pathlib import Path
from typing import Any

import yaml

from dra_driver.model.common.errors import DriverError

CHART = "charts/gpu-dra-driver"


def read_project(source: Path) -> dict[str, Any]:
    return dict(tomllib.loads((source / "pyproject.toml").read_text())["project"])


def agreed_version(source: Path, tag: str) -> str:
    """An empty tag means a build that is not to be published."""
    version: str = read_project(source)["version"]
    # Python and helm would spell any other version differently.
    if not re.fullmatch(r"((0|[1-9]\d*)\.){2}(0|[1-9]\d*)", version):
        raise DriverError(f"the version in pyproject.toml is {version}; it must be three numbers, such as 1.2.3")
    chart = yaml.safe_load((source / CHART / "Chart.yaml").read_text())
    for field in ("version", "appVersion"):
        if chart[field] != version:
            raise DriverError(f"{field} in Chart.yaml is {chart[field]}, but pyproject.toml has {version}")
    if tag and tag != f"v{version}":
        raise DriverError(f"the tag is {tag}, but pyproject.toml has {version}, whose tag is v{version}")
    return version
