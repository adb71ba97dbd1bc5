"""The two runs of the CUDA client, on a simulated GPU, and what a process may still take of its cgroup's memory."""

import os
import signal
from types import SimpleNamespace

import pytest

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.limiter import files
from dra_driver.gpu.limiter.check import check_limiter
from dra_driver.model.api.device import LimiterCheck
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus
from dra_driver.system.cgroup import spare_memory
from tests.support.faulty_cuda import FaultyCuda
from tests.support.limiter import compile_c


@pytest.fixture
def cuda(tmp_path):
    """With `check`, which runs on the second of its GPUs and must leave nothing behind."""
    root = tmp_path / "driver"
    machine = install_driver(root, parse_gpus("l4:2"), seed="check")
    cuda = FaultyCuda(root)

    def check(**options):
        before = machine.report()
        found = check_limiter(DriverRoot(root, root), before[1]["uuid"], tmp_path / "check", **options)
        assert (machine.report(), cuda.living(), (tmp_path / "check").exists()) == (before, [], False)
        return found

    cuda.check = check
    return cuda


def test_a_sound_limiter_passes_and_the_context_is_measured(cuda, tmp_path):
    (tmp_path / "driver/usr/lib64/libc.so.6").write_text("the host's, which the client must not load")
    found = cuda.check()
    assert (found.result, found.message) == ("Passed", None)
    assert 256 <= found.context_mib <= 272
    assert cuda.runs() == ["plain", "limited"]


@pytest.mark.parametrize(
    ("fault", "result", "message", "runs"),
    [
        ("limited-crashes", "Failed", "it was ended by signal 6 (Aborted)", 4),
        ("limited-hangs", "Failed", "it did not end within 2 s", 4),
        ("limited-crashes-once", "Passed", None, 4),
        ("plain-crashes", "NotRun", "CUDA fails even without the limiter: it was ended by signal 6 (Aborted)", 1),
    ],
)
def test_only_a_repeated_failure_of_the_limited_run_counts(cuda, fault, result, message, runs):
    cuda.plant(fault)
    found = cuda.check(seconds=2 if "hangs" in fault else 30)
    assert (found.result, found.message, len(cuda.runs())) == (result, message, runs)


def test_a_limiter_that_limits_nothing_fails(cuda, tmp_path, monkeypatch):
    idle = compile_c(tmp_path / "idle.so", "-shared", "-xc", "/dev/null")
    monkeypatch.setattr(files, "built", lambda _name: idle)
    found = cuda.check()
    assert (found.result, found.message) == ("Failed", "it could allocate 256Mi in a share that had room for 128Mi")


def test_a_directory_from_which_no_library_may_run_gives_no_result(cuda, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _path: SimpleNamespace(f_flag=os.ST_NOEXEC))
    found = cuda.check()
    assert (found.result, found.message.endswith("mounted noexec"), cuda.runs()) == ("NotRun", True, [])


def test_a_run_that_is_stopped_or_is_killed_gives_no_result(cuda):
    cuda.plant("limited-hangs")
    assert cuda.check(must_stop=lambda: "limited" in cuda.runs()) is None

    def kill_the_limited_run():
        for pid in cuda.living() if cuda.runs().count("limited") == 2 else ():
            os.kill(pid, signal.SIGKILL)

    killed = LimiterCheck(result="NotRun", message="its process was killed, perhaps for want of memory")
    assert cuda.check(must_stop=kill_the_limited_run) == killed


def test_no_run_begins_or_goes_on_near_the_containers_memory_limit(cuda, monkeypatch):
    cuda.plant("plain-hangs")
    for spare, runs in ((lambda: 150 << 20, []), (lambda: (20 if cuda.runs() else 900) << 20, ["plain"])):
        monkeypatch.setattr("dra_driver.gpu.limiter.client.spare_memory", spare)
        found = cuda.check()
        assert (found.result, cuda.runs()) == ("NotRun", runs)
        assert "the container's memory limit" in found.message


def second_version(path, limit, used):
    stat = "anon 1\nactive_file 10\ninactive_file 20\n"
    return {f"{path}/memory.max": limit, f"{path}/memory.current": used, f"{path}/memory.stat": stat}


@pytest.mark.parametrize(
    ("membership", "hierarchy", "spare"),
    [
        ("0::/", second_version(".", 500, 100), 430),
        ("0::/pod/main", second_version("pod/main", "max", 100), None),
        ("0::/pod/main", second_version("pod/main", 500, 100) | second_version("pod", 600, 300), 330),
        (
            "5:cpu,cpuacct:/pod/main\n4:memory:/pod/main\n0::/",
            {
                "memory/memory.limit_in_bytes": 500,
                "memory/memory.usage_in_bytes": 100,
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 7\n",
            },
            407,
        ),
    ],
)
def test_spare_memory_is_under_the_tightest_limit_and_counts_no_cache(tmp_path, membership, hierarchy, spare):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in hierarchy.items()} | {"proc/self/cgroup": membership}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n".replace("\n\n", "\n"))
    assert spare_memory(tmp_path) == spare
