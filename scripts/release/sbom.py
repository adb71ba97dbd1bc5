"""The Python packages in the image, as a CycloneDX bill of materials."""

import json
import subprocess
import sys
from pathlib import Path


def describe(source: Path) -> str:
    # It warns that the root has no dependencies, which are added below.
    program = [sys.executable, "-W", "ignore::UserWarning", "-m", "cyclonedx_py"]
    arguments = ["requirements", "--pyproject=pyproject.toml", "--output-reproducible", "image/requirements.txt"]
    bom = json.loads(subprocess.check_output([*program, *arguments], cwd=source))
    for component in bom["components"]:
        del component["description"]  # only the line of requirements.txt again
    root = bom["metadata"]["component"]["bom-ref"]
    # An empty entry would say that a package has no dependencies, which requirements.txt does not tell.
    bom["dependencies"] = [{"ref": root, "dependsOn": [each["bom-ref"] for each in bom["components"]]}]
    return json.dumps(bom, indent=2) + "\n"
