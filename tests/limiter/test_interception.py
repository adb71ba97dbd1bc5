"""The limiter is found however CUDA is reached, and programs that do not use CUDA notice nothing."""

import re
import shutil
import subprocess

import pytest

from dra_driver.gpu.limiter.layout import built
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY, LIMITER_LIBRARY
from dra_driver.sandbox.binaries import conda_packages
from tests.support import nvidia
from tests.support.limiter import PROGRAMS, compile_c, nvidia_directory

LIBRARY = built(LIMITER_LIBRARY)


def output(*command, env=None, **options):
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


def test_the_limit_holds_by_every_route_and_after_fork_and_exec(rig):
    program = compile_c(rig.directory / "routes", PROGRAMS / "routes.c", rig.libraries / "libcuda.so.1")
    for environment, second in ((rig.container(rig.share(4096)), "2"), ({"LD_LIBRARY_PATH": rig.libraries}, "0")):
        results = dict(line.split(" ", 1) for line in output(program, env=environment).splitlines())
        assert len(results) == 12
        assert results == dict.fromkeys(results, f"0 {second}")


def test_nvidias_resolver_gives_the_wrappers_and_a_stub_for_all_else(rig, nvidia_tools):
    program = compile_c(rig.directory / "resolver", PROGRAMS / "resolver.c")
    cuda = nvidia_tools.directory / "libcuda.so.1"
    exported, wrapped = (set(re.findall(r" T (cu\w+)", output("nm", "-D", path))) for path in (cuda, LIBRARY))
    names = sorted({re.sub(r"(_v\d)?(_pt[sd][sz])?$", "", name) for name in exported} | {"cuMemAlloc_v2", "cuUnknown"})
    command = [*nvidia.unprivileged(), program, cuda, *names]
    alone, limited = (output(*command, env=each).splitlines() for each in ({}, rig.container(rig.share(4096))))

    def through_limiter(file, status, outcome, symbol):
        name = symbol if symbol in wrapped else "-"
        return " ".join([file.replace("libcuda.so.1", LIMITER_LIBRARY), status, outcome, name])

    assert limited == [through_limiter(*line.split()) for line in alone]
    assert {line.split()[-1] for line in limited} - {"-"} == wrapped & exported


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_a_function_that_the_limiter_does_not_know_is_seen_and_gets_all_of_its_arguments(rig, binding):
    source, flags = PROGRAMS / "widest.c", ["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    library = compile_c(rig.directory / "libcuda.so.1", source, *flags)
    program = compile_c(rig.directory / "widest", source, library, f"-Wl,-z,{binding}")
    said = output(program, env=rig.container(rig.share(4096)) | {"LD_LIBRARY_PATH": str(rig.directory)})
    assert said.splitlines() == [f"{' '.join(map(str, range(1, 19)))} 0.5 1.5 2.5 from {LIMITER_LIBRARY}"] * 301


def test_nvidias_runtime_reaches_cuda_through_the_limiter(rig):
    """The runtime has no GPU here, but it has looked CUDA's functions up by the time that it finds that out."""
    source = rig.directory / "runtime.c"
    source.write_text("int cudaGetDeviceCount(int *); int main(void) { int n; cudaGetDeviceCount(&n); return 0; }")
    runtime = nvidia_directory("lib/libcudart.so.13")
    program = compile_c(rig.directory / "runtime", source, runtime, f"-Wl,-rpath,{runtime.parent}")
    environment = rig.container(rig.share(4096)) | {"LD_DEBUG": "bindings", "LD_BIND_NOW": "1"}
    log = subprocess.run([program], env=environment, capture_output=True, text=True, check=True).stderr
    assert re.search(rf"libcudart\S* \[0\] to \S*{LIMITER_LIBRARY} \[0\]: normal symbol `dlsym'", log)
    assert "symbol `cuStreamBeginCapture_v2'" in log  # which only the limiter asks for, once it is asked for a wrapper


def test_nvidia_smi_shows_the_share(rig, nvidia_tools):
    share = rig.share(4096)
    rig.client(share).take(1024)
    rig.files.directory.chmod(0o755)
    query = ["--query-gpu=memory.used,memory.total", "--format=csv,noheader,nounits"]
    shown = output(*nvidia.unprivileged(), nvidia_tools.directory / "nvidia-smi", *query, env=rig.container(share))
    assert shown.splitlines() == ["1344, 4096", "0, 81559"]


def bystander(directory, *flags):
    links = [
        compile_c(directory / f"lib{n}.so", PROGRAMS / "bystander.c", f"-DLINK={n}", "-shared", "-fPIC", *flags)
        for n in (1, 2, 3)
    ]
    source = PROGRAMS / "bystander.c"
    return [compile_c(directory / "bystander", source, "-Wl,--no-as-needed", *links[:2], *flags), links[2]]


@pytest.mark.parametrize("flags", [[], ["-fsanitize=address"], ["-Wl,--hash-style=sysv"]], ids=str)
def test_a_program_without_cuda_behaves_as_before(rig, flags):
    command = bystander(rig.directory, *flags)
    before = output(*command, env={})
    assert output(*command, env=rig.container(rig.share(4096))) == before
    assert "default cuMemAlloc_v2: found 0, error 1" in before
    assert flags == ["-fsanitize=address"] or {"errno 0, chain 21", "secret 1, next descriptor 3"} < set(
        before.split("\n")
    )


def old_glibc():
    """Its root, and the flags that build for it."""
    root = conda_packages("glibc-2.17", ["sysroot_linux-64==2.17"]) / "x86_64-conda-linux-gnu/sysroot"
    return root, [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", "-ldl"]


def test_it_needs_only_libc_and_works_on_glibc_2_17(rig):
    assert re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "-d", LIBRARY)) == ["libc.so.6"]
    old, flags = old_glibc()
    loader = [old / "lib64/ld-2.17.so", "--library-path", old / "lib64"]
    environment = rig.container(rig.share(4096))
    command = [*loader, *bystander(rig.directory, *flags)]
    assert output(*command, env=environment) == output(*command, env={})
    # A program without libdl or libpthread.
    (rig.directory / "plain.c").write_text('#include <stdio.h>\nint main(void) { return puts("ran") < 0; }')
    plain = compile_c(rig.directory / "plain", rig.directory / "plain.c", *flags[:-1])
    assert output(*loader, plain, env=environment) == "ran\n"
    assert LIMITER_LIBRARY in output(*loader, "--list", plain, env=environment)


def test_nvidias_library_is_wrapped_on_glibc_2_17(rig, nvidia_tools):
    old, flags = old_glibc()
    shutil.copytree(old / "lib64", libraries := rig.directory / "old", symlinks=True)
    program = compile_c(rig.directory / "resolver", PROGRAMS / "resolver.c", *flags)
    loader = [*nvidia.unprivileged(), libraries / "ld-2.17.so", "--library-path", libraries]
    answers = output(*loader, program, nvidia_tools.directory / "libcuda.so.1", "cuMemAlloc", env=rig.container())
    assert f"{LIMITER_LIBRARY} 0 0 cuMemAlloc_v2" in answers


def test_musl_and_static_programs_start_in_a_root_that_preloads_it(rig):
    if not shutil.which("musl-gcc"):
        pytest.skip("needs musl-tools")
    rig.share(4096)
    root = rig.directory / "root"
    shutil.copytree(rig.files.directory, root / LIMITER_DIRECTORY[1:], ignore=shutil.ignore_patterns("shares"))
    for directory in ("etc", "lib"):
        (root / directory).mkdir()
    shutil.copy(rig.files.directory / "ld.so.preload", root / "etc")
    shutil.copy("/lib/ld-musl-x86_64.so.1", root / "lib")
    (source := rig.directory / "plain.c").write_text('#include <stdio.h>\nint main(void) { return puts("ran") < 0; }')
    compile_c(root / "musl", source, compiler="musl-gcc")
    compile_c(root / "static", source, "-static")
    for program in ("/musl", "/static"):
        assert output("unshare", "--map-root-user", f"--root={root}", program) == "ran\n"
