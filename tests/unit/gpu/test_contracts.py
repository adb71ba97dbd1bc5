"""What the code declares about the outside agrees with its source."""

import subprocess
import sys

from cffi import FFI

from dra_driver.gpu.nvml.control import DECLARATIONS
from tests.support import REPOSITORY
from tests.support.limiter import nvidia_directory


def compile_against_nvml_h(declarations, directory):
    """Has the C compiler compare each function's type, each struct's layout and each constant."""
    ffi = FFI()
    ffi.cdef(declarations)
    checks = ["#include <stddef.h>", "#include <nvml.h>"]
    for statement in declarations.split("\n\n")[1].split(";")[:-1]:
        function = statement.partition("(")[0].split()[-1].lstrip("*")
        # The header must have declared it, and a second declaration must agree with the first.
        checks += [f"void *use_{function} = &{function};", f"{statement};"]
    for name in ffi.list_types()[0]:
        kind = ffi.typeof(name)
        checks.append(f"_Static_assert(sizeof({name}) == {ffi.sizeof(kind)});")
        if kind.kind == "struct":
            checks += [f"_Static_assert(offsetof({name}, {field}) == {at.offset});" for field, at in kind.fields]
        elif kind.kind == "enum":
            checks += [f"_Static_assert({constant} == {value});" for constant, value in kind.relements.items()]
    (directory / "check.c").write_text("\n".join(checks))
    include = nvidia_directory("include")
    command = ["cc", "-std=gnu2x", "-fsyntax-only", f"-I{include}", directory / "check.c"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_cffi_declarations_match_nvidias_header(tmp_path):
    result = compile_against_nvml_h(DECLARATIONS, tmp_path)
    assert result.returncode == 0, result.stderr
    for right, wrong in [
        ("start, size", "size, start"),
        ("IN_USE = 19", "IN_USE = 18"),
        ("unsigned int *,", "long *,"),
    ]:
        assert compile_against_nvml_h(DECLARATIONS.replace(right, wrong), tmp_path).returncode != 0


def test_generated_files_are_current(tmp_path):
    subprocess.run([sys.executable, REPOSITORY / "scripts/generate.py", tmp_path], check=True)
    generated = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
    assert len(generated) == 15
    for path in generated:
        assert (REPOSITORY / path).read_text() == (tmp_path / path).read_text(), "run `make generate`"
