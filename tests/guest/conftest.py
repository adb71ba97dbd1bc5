import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from dra_driver.sandbox.binaries import cache_directory
from tests.support import dockerfile, images, qemu
from tests.support.cluster import Sandbox
from tests.support.guest import API_ADDRESS, Guest
from tests.support.release import Release

ROOTS = {
    "driver": "l4:4,h100+mig:1",
    "small": "l4:1",
    # What examples/ and NVIDIA's quickstart are written for.
    "h100s": "h100:6",
    "a100s": ",".join(["a100-40:1,a100-40+mig:1"] * 4),
}


def pytest_addoption(parser):
    parser.addoption("--dockerfile", action="store_true", help="run the image that buildah builds from the Dockerfile")


@pytest.fixture(scope="session", autouse=True)
def programs():
    missing = [name for name in ("mkfs.ext4", "mmdebstrap", "qemu-system-x86_64", "socat") if not shutil.which(name)]
    if missing or os.geteuid():
        pytest.exit(f"needs root and the packages that .ci/run installs; missing: {', '.join(missing) or 'root'}", 1)


@pytest.fixture(scope="session")
def built_image(request, tmp_path_factory):
    if not request.config.getoption("dockerfile"):
        pytest.skip("needs --dockerfile")
    return dockerfile.build(tmp_path_factory.mktemp("build"))


@pytest.fixture(scope="session")
def guest(request, tmp_path_factory):
    """The driver's image is assembled while all else is made ready. The guest boots only after that."""
    with ExitStack() as stack:
        if request.config.getoption("dockerfile"):
            write_image = partial(shutil.copy, request.getfixturevalue("built_image"))
            built = dockerfile.guest_with_buildah()
        else:
            pool = stack.enter_context(ThreadPoolExecutor())
            is_needed = any("released" in item.fixturenames for item in request.session.items)
            first_release = request.getfixturevalue("released") if is_needed else None
            root = pool.submit(images.assemble_driver, cache_directory() / "image")

            def write_image(path):
                images.write_unpacked(root.result(), path, first_release)

            built = qemu.build("guest")
        cluster = stack.enter_context(Sandbox(tmp_path_factory.mktemp("cluster"), [], aliases=[API_ADDRESS]))
        cluster.restart_api_server("ResourceHealthStatus", True)
        yield stack.enter_context(Guest(cluster, tmp_path_factory.mktemp("guest"), ROOTS, built, write_image))


@pytest.fixture
def release(guest, request):
    failures = request.session.testsfailed
    yield (release := Release(guest))
    if request.session.testsfailed > failures:
        release.describe()


@pytest.fixture
def installed(release):
    """Each test ends with no workload, the hardware as it began, and nothing left on the node."""
    guest = release.guest
    guest.mount_driver()
    release.install_if_absent()
    release.wait_until_serving()
    before = guest.hardware()
    yield release
    release.clear()
    assert guest.hardware() == before
    assert guest.leftovers() == ""
