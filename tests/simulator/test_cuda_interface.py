"""The simulated libcuda's binary interface is NVIDIA's, by the word of its headers and of its own library."""

import json
import re
import subprocess
from collections import defaultdict

import pytest

from dra_driver.sandbox.paths import asset
from tests.support import REPOSITORY
from tests.support.limiter import nvidia_directory
from tests.support.nvidia import unprivileged

SOURCES = REPOSITORY / "native/simulator/cuda"
INCLUDE = nvidia_directory("include")
WITH_NVIDIAS = ["-DNVIDIA_HEADERS", "-isystem", INCLUDE]
LIBRARY = asset("lib") / "libcuda.so.1"
PER_THREAD = 2
ENDINGS = {"PER_THREAD": "_ptsz", "PTDS": "_ptds"}

RESOLVE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *library = dlopen(arguments[count - 1], RTLD_NOW);
    int (*first)(char *, void **, int, long) = dlsym(library, "cuGetProcAddress");
    int (*second)(char *, void **, int, long, int *) = dlsym(library, "cuGetProcAddress_v2");
    char name[99];
    for (int version, flags; scanf("%98s %d %d", name, &version, &flags) == 3;) {
        void *old = &old, *new = &new;
        int status = -1, old_result = first(name, &old, version, flags);
        int result = second(name, &new, version, flags, &status);
        Dl_info found = {.dli_sname = new ? "untouched" : ""};
        if (new && new != &new && (!dladdr(new, &found) || !found.dli_sname || dlsym(library, found.dli_sname) != new))
            found.dli_sname = "not exported";
        int same = old == &old ? -1 : old == new;
        printf("[%d, %d, \"%s\", %d, %d]\n", result, status, found.dli_sname, old_result, same);
    }
}
"""


def output(*command, text=None):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def entry_points():
    """Name, version, symbol and whether it is of the 32-bit interface."""
    found = re.findall(r"(\w+)\((cu\w+), (\d+)(?:, (\w*))?\)", (SOURCES / "entry_points.h").read_text())
    return [
        (name, int(version), name + suffix + ENDINGS.get(kind, ""), kind == "RETIRED")
        for kind, name, version, suffix in found
    ]


def per_thread_ending(symbol):
    return symbol[-5:] if symbol[-5:] in ENDINGS.values() else ""


@pytest.fixture
def resolve(workspace):
    output("cc", "-x", "c", "-", "-o", workspace / "resolve", text=RESOLVE)

    def ask(library, questions, user=()):
        text = "".join(f"{name} {version} {flags}\n" for name, version, flags in questions)
        answers = output(*user, workspace / "resolve", library, text=text).splitlines()
        return dict(zip(questions, map(json.loads, answers), strict=True))

    return ask


def test_every_definition_has_the_type_that_nvidia_gives_its_version():
    sources = {path: path.read_text() for path in SOURCES.glob("*.c")}
    checks = defaultdict(str)
    for name, version, symbol, retired in entry_points():
        if not retired:
            ending = per_thread_ending(symbol)
            definition = re.compile(rf"\n\w+[ (]{symbol.removesuffix(ending)}[(,]")
            (path,) = (path for path, text in sources.items() if definition.search(text))
            checks[path] += f"PFN_{name}_v{version}{ending} as_{symbol} = {symbol};\n"
    for path, lines in checks.items():
        text = f'#include "{path}"\n#include <cudaTypedefs.h>\n{lines}'
        output("cc", "-fsyntax-only", "-Werror", *WITH_NVIDIAS, "-x", "c", "-", text=text)


def test_exports_just_what_it_resolves_and_needs_no_new_glibc():
    exported = output("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).split()
    assert sorted(exported) == sorted(symbol for _, _, symbol, _ in entry_points())
    headers = output("objdump", "--private-headers", LIBRARY)
    assert re.search(r"SONAME +libcuda\.so\.1\n", headers)
    assert "SYMBOLIC" in headers
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 34


def test_resolves_each_symbol_at_its_version(resolve):
    expected = {
        (name, version, PER_THREAD * bool(per_thread_ending(symbol))): [0, 0, symbol, 0, 1]
        for name, version, symbol, _ in entry_points()
    }
    expected["cuMemAlloc_v2", 13000, 0] = [0, 1, "", 500, -1]
    expected["cuMemAllocAsync", 11010, 0] = [0, 2, "", 500, -1]
    assert resolve(LIBRARY, expected) == expected


def test_resolves_as_nvidias_library_does(resolve, nvidia_tools):
    newest = 12040  # that library's own version
    known = [(name, version) for name, version, _, _ in entry_points() if version <= newest]
    versions = {0, newest, *(version - older for _, version in known for older in (0, 1))}
    names = {"cuNothing", "cuMemAlloc_v2", "cuLaunchKernel_ptsz", *(name for name, _ in known)}
    questions = [(name, version, flags) for name in names for version in versions for flags in range(5)]
    real = resolve(nvidia_tools.directory / "libcuda.so.1", questions, unprivileged())
    simulated = resolve(LIBRARY, questions)
    assert {each: (real[each], simulated[each]) for each in questions if real[each] != simulated[each]} == {}
