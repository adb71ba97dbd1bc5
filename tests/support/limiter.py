"""Processes with the limiter preloaded and with shares beside it, as a container has them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.gpu.limiter.layout import built
from dra_driver.model.state.record import ShareBounds, SuspendRequest
from dra_driver.model.state.tenant import Tenant
from dra_driver.node.limits.compute_throttler import ComputeThrottler
from dra_driver.planning.prepare.cdi import LIMITER_LIBRARY
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus
from tests.support import REPOSITORY, eventually

SOURCES = REPOSITORY / "native/limiter"
PROGRAMS = REPOSITORY / "tests/limiter/programs"
OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


def nvidia_directory(name):
    import nvidia.cu13

    return Path(next(iter(nvidia.cu13.__path__))) / name


def compile_c(output, *arguments, compiler="cc"):
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Werror", f"-I{SOURCES}"]
    subprocess.run([compiler, *flags, *arguments, "-o", output], check=True)
    return output


class Client:
    """Its methods are the functions of cuda_client.py. One that CUDA refuses gives the error's name."""

    def __init__(self, process):
        self.process = process

    def send(self, *call):
        print(json.dumps(call), file=self.process.stdin, flush=True)

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __getattr__(self, name):
        return lambda *arguments: self.send(name, *arguments) or self.receive()


class Rig(ExitStack):
    """A node's GPUs and limiter files. `libraries` is where its libcuda is."""

    def __init__(self, directory, libraries, uuids, *, context_mib):
        super().__init__()
        self.directory = directory
        self.libraries = libraries
        self.uuids = uuids
        self.context_mib = context_mib
        self.files = LimiterFiles(directory)
        self._throttler = ComputeThrottler(directory)
        self._numbers = count()

    def share(self, memory_mib=None, *, request=0, limit=None, qos="medium", device=None, yields=None, margin_mib=None):
        bounds = ShareBounds(
            memory_mib=memory_mib, context_mib=self.context_mib, compute_request=request, compute_limit=limit, qos=qos
        )
        bounds = bounds.model_copy(update={"yields_compute": yields})
        tenant = Tenant(f"claim{next(self._numbers)}-gpu", device or self.uuids[0], bounds, margin_mib)
        self.files.provide(tenant, self.files.names())
        self._throttler.called.set()
        return tenant.name

    def resize(self, share, **bounds):
        tenant = self.files.tenant(share)
        self.files.change(replace(tenant, bounds=tenant.bounds.model_copy(update=bounds)), ())

    def report(self, share):
        return ledger.report(self.files.ledger(share), time.monotonic_ns())

    def states(self, share):
        return [each.state.name for each in self.report(share).processes]

    def request(self, share, action="Suspend"):
        """As the plugin does. Gives the time of the request."""
        request = SuspendRequest(action=action, made_at=time.monotonic_ns())
        self.files.change(replace(self.files.tenant(share), request=request), ())
        return request.made_at

    def suspend(self, share, action="Suspend"):
        """The states of its processes, once they have acted on the request."""
        made_at = self.request(share, action)
        eventually(lambda: all(each.heeded >= made_at for each in self.report(share).processes))
        return self.states(share)

    def container(self, *shares, library=None):
        """Its environment."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        directory.chmod(0o755)
        (directory / "shares").mkdir()
        shutil.copy(library or built(LIMITER_LIBRARY), directory)
        for name in shares:
            (directory / "shares" / name).symlink_to(self.files.shares / name)
        return {"LD_PRELOAD": str(directory / LIMITER_LIBRARY), "LD_LIBRARY_PATH": str(self.libraries)}

    def spawn(self, command, environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))
        self.callback(process.kill)
        return process

    def client(self, *shares, start=True, **variables):
        """In a container of its own. With no share, it has no limiter."""
        environment = self.container(*shares) if shares else {"LD_LIBRARY_PATH": str(self.libraries)}
        environment |= {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ} | variables
        client = Client(self.spawn([sys.executable, "-P", Path(__file__).with_name("cuda_client.py")], environment))
        assert not start or client.start() is None
        return client

    def used_mib(self, share):
        """As the driver reads it."""
        return ledger.memory_used(self.files.ledger(share)) >> 20

    def start_throttler(self):
        stop = threading.Event()
        thread = threading.Thread(target=self._throttler.run, args=[stop])
        thread.start()
        self.callback(thread.join)
        self.callback(self._throttler.called.set)
        self.callback(stop.set)


class SimulatedRig(Rig):
    def __init__(self, directory, gpus="h100:2"):
        self.root = directory / "driver"
        self.machine = install_driver(self.root, parse_gpus(gpus), seed="rig")
        uuids = [gpu["uuid"] for gpu in self.machine.report()]
        super().__init__(directory, self.root / "usr/lib64", uuids, context_mib=320)

    def taken_mib(self):
        """Of the first GPU, whatever any ledger says."""
        return self.machine.memory_used(0) >> 20

    def steps_per_millisecond(self):
        return 1_000_000
