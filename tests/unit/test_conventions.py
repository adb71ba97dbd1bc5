"""The rules of CONTRIBUTING.md that no linter checks."""

import ast
import re
from collections import Counter, defaultdict

import pytest

from tests.support import REPOSITORY

PACKAGE = REPOSITORY / "dra_driver"
MODULES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
    if not path.stem.endswith("_pb2")
}


def places(is_wrong):
    return [f"{path}:{node.lineno}" for path, tree in MODULES.items() for node in ast.walk(tree) if is_wrong(node)]


def test_no_public_class_name_has_two_meanings():
    homes = defaultdict(list)
    for path, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(str(path))
    assert "ClaimPreparer" in homes
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_no_package_is_a_long_flat_list():
    sizes = Counter(str(path.parent) for path in MODULES if not path.stem.startswith("__"))
    assert {package: size for package, size in sizes.items() if size > 15} == {}


def test_each_line_has_one_assignment():
    def is_parallel(node):
        is_tuple = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)
        return is_tuple and isinstance(node.value, ast.Tuple | ast.GeneratorExp)

    assert places(is_parallel) == []


def test_a_walrus_is_a_whole_condition():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    tests = (node.test for node in nodes if isinstance(node, ast.If | ast.While))
    conditions = {test.operand if isinstance(test, ast.UnaryOp) else test for test in tests}
    assert places(lambda node: isinstance(node, ast.NamedExpr) and node not in conditions) == []


def private_imports(source):
    """The dotted names, from other packages than the project's own, that have a private part."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{each.name}" for each in node.names]
    foreign = [name for name in names if name.partition(".")[0] not in ("dra_driver", "tests", "benchmarks")]
    return [name for name in foreign if re.search(r"\._(?!_)", name)]


def test_nothing_imports_what_a_library_keeps_private():
    folders = ("dra_driver", "tests", "benchmarks", "scripts")
    paths = [path for folder in folders for path in (REPOSITORY / folder).rglob("*.py")]
    found = {str(path.relative_to(REPOSITORY)): private_imports(path.read_text()) for path in paths}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line", ["import typer._click", "from typer import _click", "def lazy(): from typer._click.core import Context"]
)
def test_a_private_import_is_found(line):
    assert private_imports(line)
