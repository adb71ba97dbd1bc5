"""The packaged chart, which names the release's image."""

import json
import os
import re
import subprocess
from pathlib import Path

from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.binaries import conda_packages
from scripts.release.project import CHART

_HELM_VERSION = "4.2.0"
_PART = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"


def helm(*arguments: str | Path) -> str:
    """It sees none of the user's clusters and settings."""
    program = conda_packages(f"helm-{_HELM_VERSION}", [f"kubernetes-helm=={_HELM_VERSION}"]) / "bin/helm"
    return subprocess.check_output([program, *arguments], env={"KUBECONFIG": os.devnull}, text=True)


def check_image_repository(image: str) -> None:
    if not re.fullmatch(rf"({_PART}:\d+/)?{_PART}(/{_PART})*", image):
        raise DriverError(f"IMAGE is {image}; it must be a repository in lower case, with no tag or digest")


def package(source: Path, image: str, directory: Path) -> Path:
    """Writes `image`, unless it is empty, into the values in `source`."""
    if image:
        values = source / CHART / "values.yaml"
        # As text, to keep the comments that describe the other values.
        setting = f"image:\n  repository: {json.dumps(image)}"
        text, count = re.subn(r"(?m)^image:\n(  #.*\n)*  repository: .*", setting, values.read_text())
        if count != 1:
            raise DriverError("cannot set the image: `repository` must be the first value of `image` in values.yaml")
        values.write_text(text)
    helm("package", source / CHART, "--destination", directory)
    (packaged,) = directory.glob("*.tgz")
    return packaged
