"""Programs that load CUDA in unusual ways work as they do without the limiter, and are limited."""

import subprocess

import pytest

from tests.limiter.test_interception import old_glibc, output
from tests.support.limiter import PROGRAMS, SOURCES, compile_c

LINKINGS = [[], ["-Wl,-z,now,-z,relro"], ["-fno-plt", "-Wl,--hash-style=sysv"]]


def library(rig, name, source, *flags):
    return compile_c(rig.directory / f"lib{name}.so", PROGRAMS / source, "-shared", "-fPIC", *flags)


def host(rig):
    return compile_c(rig.directory / "host", PROGRAMS / "host.c")


def alone_and_limited(rig, *command, preload=""):
    alone = {"LD_LIBRARY_PATH": rig.libraries, "LD_PRELOAD": preload}
    limited = rig.container(rig.share(4096))
    limited["LD_PRELOAD"] = f"{preload} {limited['LD_PRELOAD']}"
    return [output(*command, env=each).strip() for each in (alone, limited)]


@pytest.mark.parametrize("flags", LINKINGS, ids=str)
def test_a_library_keeps_cudas_functions_in_variables_of_the_same_names(rig, flags):
    program = host(rig)
    cuew = library(rig, "cuew", "variables.c", "-DOWNER", "-DUSER", *flags)
    for how, mode in (("dlsym", "local"), ("resolver", "global"), ("dlsym", "deep")):
        assert alone_and_limited(rig, program, how, mode, cuew) == ["0 0", "0 2"]


def test_such_a_library_needs_no_start_files(rig):
    cuew = library(rig, "cuew", "variables.c", "-DOWNER", "-DUSER", "-nostartfiles")
    assert alone_and_limited(rig, host(rig), "unchecked", "local", cuew) == ["0 0", "0 2"]


def test_other_libraries_share_those_variables_as_they_would_without_the_limiter(rig):
    program = host(rig)
    owner, stranger = (library(rig, name, "variables.c", "-DOWNER") for name in ("owner", "stranger"))
    linked = library(rig, "linked", "variables.c", "-DUSER", owner)
    unlinked = library(rig, "unlinked", "variables.c", "-DUSER")
    second_owner = library(rig, "second", "variables.c", "-DOWNER", "-DUSER")
    for opened in (
        ("local", stranger, "local", linked),
        *(("global", owner, "local", it) for it in (unlinked, second_owner)),
    ):
        assert alone_and_limited(rig, program, "dlsym", *opened) == ["0 0", "0 2"]


def test_such_a_library_works_on_glibc_2_17(rig):
    """Whose loader cannot load the simulator. So the library gets as far as calling a libcuda that refuses."""
    old, flags = old_glibc()
    cuew = library(rig, "cuew", "variables.c", "-DOWNER", "-DUSER", *flags)
    refusing = ["-DREJECTED", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic", *flags]
    compile_c(rig.directory / "libcuda.so.1", PROGRAMS / "candidates.c", *refusing)
    program = compile_c(rig.directory / "host", PROGRAMS / "host.c", *flags)
    loader = [old / "lib64/ld-2.17.so", "--library-path", f"{old}/lib64:{rig.directory}"]
    for mode in ("local", "deep"):
        assert alone_and_limited(rig, *loader, program, "resolver", mode, cuew) == ["3 3"] * 2


def test_a_program_uses_a_librarys_variables(rig):
    owner = library(rig, "owner", "variables.c", "-DOWNER")
    program = compile_c(rig.directory / "program", PROGRAMS / "variables.c", "-DUSER", "-DPROGRAM", owner)
    result = subprocess.run([program], env=rig.container(rig.share(4096)), capture_output=True, text=True, check=True)
    assert result.stdout == "0 2\n"


@pytest.mark.parametrize(("ending", "by_name"), [("close", True), ("close", False), ("keep", False)])
def test_a_libcuda_that_fails_to_initialise_gives_way_to_the_next(rig, ending, by_name):
    rejected = library(rig, "compat", "candidates.c", "-DREJECTED", "-Wl,-soname,libcuda.so.1,-Bsymbolic")
    program = compile_c(rig.directory / "candidates", PROGRAMS / "candidates.c")
    working = "libcuda.so.1" if by_name else rig.libraries / "libcuda.so.1"
    assert alone_and_limited(rig, program, ending, rejected, working) == ["rejected 1, 0 0 0", "rejected 1, 0 2 2"]


@pytest.mark.parametrize("flags", LINKINGS, ids=str)
def test_a_library_that_is_opened_with_deep_binding_is_limited(rig, flags):
    program = host(rig)
    plugin = library(rig, "plugin", "plugin.c", rig.libraries / "libcuda.so.1", *flags)
    for how in ("linked", "dlsym"):
        assert alone_and_limited(rig, program, how, "deep", plugin) == ["0 0", "0 2"]


@pytest.mark.parametrize("flags", [*LINKINGS, ["-no-pie", "-fno-pie"]], ids=str)
def test_a_linked_program_with_libcuda_preloaded_is_limited(rig, flags):
    cuda = rig.libraries / "libcuda.so.1"
    program = compile_c(rig.directory / "program", PROGRAMS / "plugin.c", "-DPROGRAM", cuda, *flags)
    assert alone_and_limited(rig, program, "linked", preload=str(cuda)) == ["0 0", "0 2"]


def test_a_library_that_stands_in_for_a_cuda_function_still_gets_the_calls(rig):
    (source := rig.directory / "stand_in.c").write_text("int cuMemAlloc_v2(void) { return 77; }")
    stand_in = library(rig, "stand-in", source)
    program, cuda = host(rig), rig.libraries / "libcuda.so.1"
    plain = library(rig, "plain", "plugin.c", cuda)
    assert alone_and_limited(rig, program, "linked", "local", plain, preload=str(stand_in)) == ["77 77"] * 2
    deep = library(rig, "deep", "plugin.c", stand_in, cuda)
    assert alone_and_limited(rig, program, "linked", "deep", deep) == ["77 77"] * 2


def test_a_libcuda_in_another_namespace_works_and_is_left_to_the_plugins_comparison_with_nvml(rig):
    cuda = rig.libraries / "libcuda.so.1"
    plugin = library(rig, "plugin", "plugin.c", cuda)
    assert alone_and_limited(rig, host(rig), "dlsym", "global", cuda, "namespace", plugin) == ["0 0"] * 2


@pytest.mark.parametrize("linked_at", ["0", "0xffffffffff700000"])
def test_a_vdso_is_read_wherever_it_was_linked(tmp_path, linked_at):
    """Its dynamic section is never relocated."""
    (source := tmp_path / "vdso.c").write_text(f"""#include "loader/objects.h"
        struct {{ char names[8]; ElfW(Dyn) dynamic[3]; }} vdso = {{
            " vdso", {{{{DT_STRTAB, {{{linked_at}}}}}, {{DT_SONAME, {{1}}}}}}}};
        int main(void) {{
            struct object object;
            read_object(&object, (uintptr_t)&vdso - {linked_at}, "", vdso.dynamic);
            return !same_text(object.soname, "vdso");
        }}""")
    assert output(compile_c(tmp_path / "vdso", source, SOURCES / "loader/objects.c")) == ""


def test_a_program_is_read_when_it_is_loaded_low_as_under_valgrind(tmp_path):
    """Its names are at its start, so that adding the base once more would bring them nearer to its dynamic section."""
    (source := tmp_path / "low.c").write_text("""#include "loader/objects.h"
        struct { char names[1 << 23]; ElfW(Dyn) dynamic[3]; } low;
        int main(void) {
            struct object object;
            low.dynamic[0] = (ElfW(Dyn)){DT_STRTAB, {(uintptr_t)low.names}};
            read_object(&object, (uintptr_t)&low, "", low.dynamic);
            return object.names != low.names;
        }""")
    assert output(compile_c(tmp_path / "low", source, SOURCES / "loader/objects.c", "-no-pie")) == ""


def test_a_program_with_libc_preloaded_still_finds_functions_and_is_limited(rig):
    program = compile_c(rig.directory / "program", PROGRAMS / "plugin.c", "-DPROGRAM", rig.libraries / "libcuda.so.1")
    assert alone_and_limited(rig, program, "dlsym", preload="libc.so.6") == ["0 0", "0 2"]
