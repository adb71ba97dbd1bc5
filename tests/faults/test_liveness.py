"""`/livez` of the real plugin and controller, with a fault put into one worker, and in an outage."""

import sys

import pytest
import urllib3

from dra_driver.kube.api import SLICES
from dra_driver.sandbox.control_plane import free_port
from dra_driver.sandbox.kubelet.daemons import plugin_command
from tests.support import eventually
from tests.support.gateway import Gateway

WITH_SHORT_PAUSES = """
from dra_driver.cli.main import main
from dra_driver.kube import informer
from dra_driver.system.concurrency import workers
workers._PAUSE_SECONDS = (0.01, 0.1)
informer._LONGEST_PAUSE_SECONDS = 0.1
{fault}
main()
"""
BROKEN_STEERING = """
from dra_driver.controller.reconcilers.steering import Steering
Steering.run = lambda *_: 1 / 0
"""
BROKEN_INFORMER = f"""
follow = informer.Informer._follow
informer.Informer._follow = lambda self: 1 / 0 if self._path == "{SLICES}" else follow(self)
"""


def start(node, process, kubeconfig, fault=""):
    """Gives a function that asks for a probe's status and text."""
    port = free_port()
    arguments = ["controller", "--namespace=default", f"--kubeconfig={kubeconfig}"]
    if process == "plugin":
        arguments = [*plugin_command(node.paths, str(kubeconfig))[3:], "--no-check-limiter"]
    node.spawn([sys.executable, "-c", WITH_SHORT_PAUSES.format(fault=fault), *arguments, f"--probe-port={port}"])

    def probe(path):
        try:
            answer = urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False, timeout=30)
        except urllib3.exceptions.NewConnectionError:
            return None, ""
        return answer.status, answer.data.decode()

    return probe


@pytest.mark.parametrize(
    ("process", "fault", "worker"),
    [("controller", BROKEN_STEERING, "steering"), ("plugin", BROKEN_INFORMER, f"watch {SLICES}")],
    ids=["controller", "plugin"],
)
def test_a_worker_that_keeps_crashing_fails_the_liveness_probe(make_node, process, fault, worker):
    node = make_node("l4:1", start=False)
    probe = start(node, process, node.sandbox.paths.kubeconfig, fault)
    eventually(lambda: probe("/livez") == (503, f"these workers keep crashing: {worker}; the log says why\n"))
    assert "ZeroDivisionError" in node.log


@pytest.mark.parametrize("process", ["controller", "plugin"])
def test_an_outage_of_the_api_server_fails_no_liveness_probe(make_node, process):
    node = make_node("l4:1", start=False)
    with Gateway(node.sandbox.paths.kubeconfig, node.paths.root) as gateway:
        probe = start(node, process, gateway.kubeconfig)
        eventually(lambda: probe("/livez")[0] and any(f"{SLICES}?" in it and "watch=" in it for it in gateway.requests))
        with gateway.weather("away"):
            eventually(lambda: sum(SLICES in line for _, line in gateway.turned_away) > 20)
            assert probe("/livez") == (200, "ok\n")


READ_ONLY_DISK = """
import errno
from dra_driver.system.concurrency.locks import Locks
hold = Locks.hold
def hold_or_fail(self, names, **options):
    if names == ["meter"]:
        raise OSError(errno.EROFS, "Read-only file system")
    return hold(self, names, **options)
Locks.hold = hold_or_fail
"""
NO_THREAD_ONCE = """
import itertools, sys
start, tries = workers.Worker.start, itertools.count()
def start_or_fail(self):
    if self.name == "status writer" and not next(tries):
        raise RuntimeError("can't start new thread")
    print(f"started {self.name}", file=sys.stderr, flush=True)
    start(self)
workers.Worker.start = start_or_fail
"""


def test_a_failing_disk_fails_no_liveness_probe(make_node):
    node = make_node("l4:1", start=False)
    probe = start(node, "plugin", node.sandbox.paths.kubeconfig, READ_ONLY_DISK)
    eventually(lambda: probe("/livez")[0] and node.log.count('"worker": "memory meter"') > 6)
    assert probe("/livez") == (200, "ok\n")


def test_a_worker_that_starts_again_starts_no_other_twice(make_node):
    node = make_node("l4:1", start=False)
    start(node, "plugin", node.sandbox.paths.kubeconfig, NO_THREAD_ONCE)
    eventually(lambda: "started slice writer" in node.log)
    assert node.log.count("started health monitor") == 1
