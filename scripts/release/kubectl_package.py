"""The project of the kubectl-gpu package: the modules that its commands import, and what those depend on."""

import shutil
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts.release.project import read_project

PACKAGE = "dra_driver"
COMMANDS = ("kubectl-gpu", "kubectl_complete-gpu")


def imported_by(modules: set[str]) -> set[str]:
    """These, their packages, and all that they import, also inside functions. A library counts by its top name."""
    graph = grimp.build_graph(PACKAGE, include_external_packages=True, cache_dir=None)
    found = modules.union(*map(graph.find_upstream_modules, modules))
    return {name.rsplit(".", depth)[0] for name in found for depth in range(name.count(".") + 1)}


def needed(dependencies: list[str], imported: set[str]) -> list[str]:
    # zoneinfo reads tzdata on a system that has no time zones of its own.
    names = imported | {"tzdata"} if "zoneinfo" in imported else imported
    providers = packages_distributions()
    used = {canonicalize_name(each) for name in names for each in providers.get(name, ())}
    return [each for each in dependencies if canonicalize_name(Requirement(each).name) in used]


def write_project(source: Path, directory: Path) -> Path:
    project = read_project(source)
    scripts = {name: project["scripts"][name] for name in COMMANDS}
    imported = imported_by({each.partition(":")[0] for each in scripts.values()})
    shutil.copytree(source / PACKAGE, directory / PACKAGE)
    for path in [*directory.rglob("*.py"), *directory.rglob("*.pyi")]:
        if ".".join(path.relative_to(directory).with_suffix("").parts).removesuffix(".__init__") not in imported:
            path.unlink()
    settings = {
        "project": {
            "name": "kubectl-gpu",
            "version": project["version"],
            "description": f"The kubectl plugin of {project['name']}. Install it in an environment of its own",
            "requires-python": project["requires-python"],
            "dependencies": needed(project["dependencies"], imported),
            "scripts": scripts,
        },
        "tool": {"hatch": {"build": {"targets": {"wheel": {"packages": [PACKAGE]}}}}},
    }
    (directory / "pyproject.toml").write_text(tomlkit.dumps(settings))
    return directory
