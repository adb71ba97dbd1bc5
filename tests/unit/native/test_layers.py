"""The C code depends one way. A source file and its header count as one unit."""

import re
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.support import REPOSITORY

NATIVE = REPOSITORY / "native"
# NVIDIA's names and dlsym are left out: the limiter defines them, and names them to reach the originals.
DEFINITION = re.compile(r"^(?!static|typedef)\w[^=;(\n]*\b(?!cu[A-Z]|nvml|dlsym)(\w+)\([^;{]*\{", re.MULTILINE)


def dependencies(library):
    """The units that each one includes or calls. A call counts too, since any header could declare the function."""
    files = sorted(library.rglob("*.[ch]"))
    texts = {}
    uses = {}
    for path in files:
        unit = path.with_suffix("")
        text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        texts[unit] = texts.get(unit, "") + text
        for name in re.findall(r'#include "(.*)"', text):
            header = path.parent / name if (path.parent / name).exists() else library / name
            uses.setdefault(unit, set()).add(header.resolve().with_suffix(""))
    homes = {name: unit for unit, text in texts.items() for name in DEFINITION.findall(text) if name != "main"}
    for unit, text in texts.items():
        own = set(re.findall(r"^static .*?(\w+)\(", text, re.MULTILINE))
        called = set(re.findall(r"(\w+)\(", text)) - own
        uses[unit] = (uses.get(unit, set()) | {homes[name] for name in called & homes.keys()}) - {unit}
    return uses


def circle(uses):
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        return [unit.name for unit in error.args[1]]
    return None


@pytest.mark.parametrize("library", ["limiter", "simulator"])
def test_no_units_form_a_circle(library):
    assert circle(dependencies(NATIVE / library)) is None


def test_each_folder_of_the_limiter_uses_only_those_before_it():
    folders = [
        "native",
        "limiter",
        *re.search(r"^FOLDERS = (.*)", (NATIVE / "limiter/Makefile").read_text(), re.MULTILINE)[1].split(),
    ]
    for unit, used in dependencies(NATIVE / "limiter").items():
        own = unit.parent.name
        allowed = ["hook"] if own == "hook" else folders[: folders.index(own) + 1]
        assert [other for other in used if other.parent.name not in allowed] == [], unit


@pytest.mark.parametrize("way_back", ['#include "upper.h"\n', "void upper(void);\nvoid lower(void) { upper(); }\n"])
def test_a_circle_is_found(tmp_path, way_back):
    (tmp_path / "upper.h").touch()
    (tmp_path / "upper.c").write_text('#include "lower.h"\nvoid upper(void) {}\n')
    (tmp_path / "lower.h").touch()
    assert circle(dependencies(tmp_path)) is None
    (tmp_path / "lower.c").write_text(way_back)
    assert set(circle(dependencies(tmp_path))) == {"upper", "lower"}
