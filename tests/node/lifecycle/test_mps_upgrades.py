"""A supervisor outlives upgrades and rollbacks, so it meets plugins and files of other releases."""

import json
import os
import signal
import socket
from typing import ClassVar

import pytest

from dra_driver.gpu.mps.client import MpsClient
from dra_driver.gpu.mps.protocol import DaemonSpec, MpsPaths
from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.kubelet.daemons import supervisor_command
from dra_driver.sandbox.reports import mps_daemons
from dra_driver.system.serving.sockets import socket_address
from tests.support import eventually, nvidia
from tests.support.manifests import mps
from tests.support.release import of_first_release

ID = "0123456789abcdef"
THREADS = "get_default_active_thread_percentage"


class LaterSpec(DaemonSpec):
    OPTIONAL_FIELDS: ClassVar = frozenset({"log_level"})

    log_level: int = 0
    priority: int | None = None


@pytest.fixture
def node(make_node):
    return make_node("l4:1", start=False)


def start_released_supervisor(node):
    node.start_supervisor(of_first_release(supervisor_command(node.paths), node.paths.root / "released"))
    assert "Extra inputs are not permitted" in send(node, id=ID, later=1)


def send(node, **request):
    with socket.socket(socket.AF_UNIX) as connection, socket_address(MpsPaths(node.paths.state).socket) as address:
        connection.connect(address)
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile() as replies:
            return json.loads(replies.readline())["error"]


def settings(node):
    return {"uuids": [node.hardware()[0]["uuid"]], "memory_limits_mib": [None], "thread_percentage": 30}


def test_claims_outlast_a_change_of_supervisor_in_both_directions(node):
    node.start_supervisor()
    node.start()
    claim = node.allocate("gpu-0", config=[mps(threads=20, limit="3Gi")])
    container = node.prepare(claim)
    node.supervisor.terminate()
    node.supervisor.wait()

    start_released_supervisor(node)
    eventually(lambda: node.events("restarted MPS daemon"))
    assert node.ask_mps(container, THREADS, "get_default_device_pinned_mem_limit 0") == ["20.0", "3G"]
    node.unprepare(claim)
    node.prepare(claim)
    daemons = mps_daemons(node.paths)
    node.supervisor.kill()
    node.supervisor.wait()

    node.start_supervisor()
    node.prepare(claim)
    assert mps_daemons(node.paths) == daemons
    node.unprepare(claim)
    assert (mps_daemons(node.paths), node.leftovers()) == ({}, {})


@pytest.mark.parametrize("is_released", [True, False])
def test_a_plugin_with_new_fields_is_refused_only_the_settings_that_matter(node, is_released):
    if is_released:
        start_released_supervisor(node)
    else:
        node.start_supervisor()
    client = MpsClient(MpsPaths(node.paths.state))
    client.ensure(ID, LaterSpec(**settings(node)))
    daemons = mps_daemons(node.paths)
    client.ensure(ID, LaterSpec(**settings(node), log_level=3))
    with pytest.raises(DriverError, match="MPS supervisor is too old for priority;"):
        client.ensure(ID, LaterSpec(**settings(node), log_level=3, priority=1))
    assert mps_daemons(node.paths) == daemons
    assert nvidia.mps_control(node.paths.driver_root, client.paths.client_directory(ID), THREADS).stdout == "30.0\n"
    client.remove(ID)
    assert not mps_daemons(node.paths)


def test_the_supervisor_ignores_unknown_fields_unless_they_are_required(node):
    node.start_supervisor()
    assert send(node, id=ID, spec=settings(node) | {"later": 1, "required": ["multi_user"]}, later=1) is None
    (first,) = mps_daemons(node.paths)
    assert "too old for action" in send(node, id=ID, action="status", required=["action"])
    assert list(mps_daemons(node.paths)) == [first]

    paths = MpsPaths(node.paths.state)
    paths.spec_file(ID).write_text(LaterSpec(**settings(node), log_level=3).model_dump_json())
    os.kill(first, signal.SIGKILL)
    eventually(lambda: node.events("restarted MPS daemon"))

    (second,) = mps_daemons(node.paths)
    paths.spec_file(ID).write_text(LaterSpec(**settings(node), priority=1).model_dump_json())
    os.kill(second, signal.SIGKILL)
    assert "too old for priority" in eventually(lambda: node.events("cannot restart MPS daemon"))[0]["reason"]
    assert not mps_daemons(node.paths)
    assert paths.confirmed_spec(ID).uuids == tuple(settings(node)["uuids"])
    assert send(node, id=ID) is None
    assert not node.leftovers()
