"""Runs test functions as CUDA programs, through NVIDIA's own bindings.

The bindings take long to import, so one subprocess imports them and then forks for each test, before any cuInit.
"""

import ctypes
import functools
import json
import os
import runpy
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

from cuda.bindings import driver as cu

MIB, GIB, MS = 1 << 20, 1 << 30, 1_000_000
CONTEXT = 256 * MIB
FOREVER = 3_600_000 * MS
NON_BLOCKING = 1


def ok(answer):
    """What the call gave, which must have succeeded."""
    assert result(answer) == "SUCCESS", answer
    return answer[1] if len(answer) == 2 else answer[1:]


def result(answer):
    return answer[0].name.removeprefix("CUDA_").removeprefix("ERROR_")


def start(device=0):
    ok(cu.cuInit(0))
    return ok(cu.cuCtxCreate(None, 0, device))


def used():
    """Beyond one context's own."""
    free, total = ok(cu.cuMemGetInfo())
    return total - free - CONTEXT


def new_stream(flags=NON_BLOCKING):
    return ok(cu.cuStreamCreate(flags))


def new_kernel():
    return ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(b"any image")), b"any name"))


def launch(nanoseconds, stream=0, kernel=None):
    parameters = ((nanoseconds,), (ctypes.c_uint64,))
    return cu.cuLaunchKernel(kernel or new_kernel(), 1, 1, 1, 1, 1, 1, 0, stream, parameters, 0)


def record(stream=0):
    event = ok(cu.cuEventCreate(0))
    ok(cu.cuEventRecord(event, stream))
    return event


def milliseconds_since(event, stream=0):
    end = record(stream)
    ok(cu.cuEventSynchronize(end))
    return ok(cu.cuEventElapsedTime(event, end))


def locate(location, kind="DEVICE"):
    location.type = getattr(cu.CUmemLocationType, f"CU_MEM_LOCATION_TYPE_{kind}")


def _report_to(pipe, function):
    signal.alarm(60)
    try:
        function()
        pipe.write("passed\n")
    except BaseException:
        pipe.write(traceback.format_exc().replace("\n", "\r") + "\n")
    pipe.flush()


@contextmanager
def forked(function):
    """A child has run `function` when the block starts, and is killed when it ends."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _report_to(os.fdopen(writer, "w"), function)
        signal.pause()
    os.close(writer)
    try:
        with os.fdopen(reader, newline="\n") as pipe:
            report = pipe.readline()
        assert report == "passed\n", report.replace("\r", "\n") or "the child died"
        yield
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


@contextmanager
def clients(driver_root, **environment):
    """Gives `run(function, *arguments, **environment)`, for a module's own functions and JSON's values."""
    environment["LD_LIBRARY_PATH"] = str(driver_root / "usr/lib64")
    command = [sys.executable, "-m", __name__]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2], "text": True}
    with subprocess.Popen(command, env=environment, **options) as server:

        def run(function, *arguments, **extra):
            request = [function.__code__.co_filename, function.__name__, arguments, extra]
            print(json.dumps(request), file=server.stdin, flush=True)
            failure = json.loads(server.stdout.readline())
            assert not failure, failure

        yield run


def on_gpu(function):
    """Makes a test of a function that is to run as a CUDA program."""

    def test(run_on_gpu):
        run_on_gpu(function)

    test.program = function
    return test


def _call(function, arguments, environment):
    os.environ.update(environment)
    getattr(function, "program", function)(*arguments)


def _serve():
    load = functools.cache(runpy.run_path)
    for line in sys.stdin:
        path, name, arguments, environment = json.loads(line)
        try:
            with forked(functools.partial(_call, load(path)[name], arguments, environment)):
                failure = None
        except AssertionError as error:
            failure = str(error)
        print(json.dumps(failure), flush=True)


if __name__ == "__main__":
    _serve()
