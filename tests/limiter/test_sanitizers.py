import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from dra_driver.planning.prepare.cdi import LIMITER_LIBRARY
from tests.support.limiter import PROGRAMS, SOURCES, compile_c


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_threads_and_processes_at_once(rig, sanitizers):
    out, flags = rig.directory / "built", [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    subprocess.run(["make", "-s", "-C", SOURCES, f"OUT={out}", f"SANITIZE={sanitizers}", "CFLAGS=-O1 -g"], check=True)
    shares = [rig.share(1024, request=40, limit=40) for _ in range(2)]
    environment = rig.container(*shares, library=out / LIMITER_LIBRARY)
    rig.start_throttler()
    cuda = rig.libraries / "libcuda.so.1"
    stress, routes = (compile_c(out / name, PROGRAMS / f"{name}.c", cuda, *flags) for name in ("stress", "routes"))

    def run(program, environment):
        # Older sanitizers cannot run with the randomised addresses of newer kernels.
        variables = [f"{name}={value}" for name, value in environment.items()]
        result = subprocess.run(
            ["setarch", "-R", "env", *variables, program], capture_output=True, text=True, check=False
        )
        assert [line for line in result.stderr.splitlines() if not line.endswith("has no room")] == []
        return result

    assert run(stress, environment).returncode * 64 == rig.context_mib
    share = rig.share(1024, request=80, limit=80, margin_mib=64)
    environment = rig.container(share, library=out / LIMITER_LIBRARY) | {"SUSPENDABLE": 1, "CUDA_VISIBLE_DEVICES": 0}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, stress, environment)
        while not wait([running], 0.1).done:
            rig.request(share)
    assert (running.result().returncode * 64, rig.report(share).suspensions > 0) == (rig.context_mib, True)
    assert run(routes, rig.container(rig.share(4096), library=out / LIMITER_LIBRARY)).stdout.count(" 0 2\n") == 12


def test_the_readers_take_any_bytes(tmp_path):
    sources = [
        PROGRAMS / "fuzz.c",
        *(SOURCES / f"state/{name}.c" for name in ("account", "measurement", "room")),
        *(SOURCES / name for name in ("memory/budget.c", "compute/gpu_time.c")),
    ]
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-ffunction-sections", "-Wl,--gc-sections"]
    fuzz = compile_c(tmp_path / "fuzz", *sources, *flags)
    accepted = int(subprocess.check_output(["setarch", "-R", fuzz, "1", "4000"], cwd=tmp_path))
    assert 1000 < accepted < 3900
