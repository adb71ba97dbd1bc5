import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.cluster import Sandbox
from tests.support.node import Node
from tests.support.nvidia import NvidiaTools, find_nvidia_tools

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")


@pytest.fixture
def workspace():
    """Unlike tmp_path, other users can enter it, as NVIDIA's tools must."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture(scope="session")
def nvidia_tools():
    source = find_nvidia_tools()
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(source, directory, dirs_exist_ok=True)
        os.chmod(directory, 0o755)
        yield NvidiaTools(Path(directory))


@pytest.fixture(params=["stand-in", "real"])
def tools(request):
    """Runs a test with the stand-ins (None), and again with NVIDIA's own programs."""
    return request.getfixturevalue("nvidia_tools") if request.param == "real" else None


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("control-plane"), ["l4:1"]) as sandbox:
        # So that bad parameters get as far as the plugin, as they do when the controller is down.
        sandbox.kubectl("delete", "validatingwebhookconfiguration", "gpu-dra-driver")
        yield sandbox


@pytest.fixture
def make_node(control_plane, workspace):
    """A node whose plugin the test calls itself, in kubelet's place."""
    with ExitStack() as stack:

        def make(gpus, *, tools=None, modes=None, start=True, **spec):
            node = stack.enter_context(Node(control_plane, workspace, gpus))
            if tools:
                tools.install(node.paths.driver_root)
            if modes or spec:
                node.set_pool(modes, **spec)
            if start:
                node.start()
            return node

        yield make
