import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import REPOSITORY
from tests.support.cluster import Sandbox
from tests.support.node import Node
from tests.support.nvidia import NvidiaTools, find_nvidia_tools
from tests.support.release import unpack_first_release

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")
# The control plane and kubectl collect their garbage less often, which trades memory for processor time.
os.environ.setdefault("GOGC", "400")


def suite_of(path):
    return path.relative_to(REPOSITORY / "tests").parts[0]


def worker_group(item):
    """Names the fixtures of its module or class that a test shares with others, or is None."""
    if suite_of(item.path) == "faults":  # long modules, whose tests need no order
        return None
    if suite_of(item.path) == "release":  # one build serves all its modules
        return "release"
    definitions = [each[-1] for each in item._fixtureinfo.name2fixturedefs.values()]
    shared = [each for each in definitions if each.scope in ("module", "class")]
    owner = [item.cls.__name__] if item.cls else []
    values = [str(item.callspec.indices[each.argname]) for each in shared if each.params]
    return "-".join([item.module.__name__, *owner, *values]) if shared else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """For `--dist loadgroup`: a group runs on one worker, in order, and any other test on whichever is free."""
    for item in items:
        if group := worker_group(item):
            item.add_marker(pytest.mark.xdist_group(group))
    # The longest test must not start last, with the other workers idle.
    items.sort(key=lambda item: item.path.name != "test_state_machine.py")


@pytest.fixture
def workspace():
    """Unlike tmp_path, other users can enter it, as NVIDIA's tools must."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The first release's source tree."""
    return unpack_first_release(tmp_path_factory.mktemp("released"))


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
def control_plane_of(tmp_path_factory):
    """One at a time. A suite gets its own, so that it meets no objects that another has left."""
    with ExitStack() as stack:

        @lru_cache(maxsize=1)
        def start(suite):
            stack.close()
            sandbox = stack.enter_context(Sandbox(tmp_path_factory.mktemp("control-plane"), ["l4:1"]))
            # So that bad parameters get as far as the plugin, as they do when the controller is down.
            sandbox.kubectl("delete", "validatingwebhookconfiguration", "gpu-dra-driver")
            return sandbox

        yield start


@pytest.fixture(scope="module")
def control_plane(control_plane_of, request):
    return control_plane_of(suite_of(request.path))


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
