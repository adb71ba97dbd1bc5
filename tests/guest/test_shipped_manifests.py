"""examples/ and NVIDIA's quickstart under the chart's defaults. Only the images that they name are replaced."""

import re

import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from tests.support import REPOSITORY, eventually, helm, images, outside_data
from tests.support.guest import NODE, PATIENCE
from tests.support.release import Release, is_ready, restarts


@pytest.fixture(scope="module")
def defaults(guest):
    guest.mount_driver("h100s")
    release = Release(guest)
    release.install("--wait", controller=True)
    release.clear()
    service = release.api.get(namespaced("/api/v1", helm.NAMESPACE, "services", f"{helm.NAME}-webhook"))
    eventually(lambda: list(map(is_ready, release.pods("controller"))) == [True, True], PATIENCE)
    with guest.routing(service, release.pods("controller")[0]):
        yield release


def serve(guest, root):
    """Another machine's GPUs, as after an upgrade of NVIDIA's driver by the GPU Operator."""

    def label(value):
        guest.cluster.kubectl("label", "--overwrite", "node", NODE, f"nvidia.com/gpu.deploy.dcgm={value}")

    label("paused-for-driver-upgrade")
    eventually(lambda: guest.shell("grep -l libnvidia /proc/[0-9]*/maps 2>/dev/null || true") == "", PATIENCE)
    guest.mount_driver(root)
    label("true")
    wait_for_gpus(guest)


def wait_for_gpus(guest):
    def offered():
        attributes = (each["attributes"] for each in guest.cluster.offered(NODE).values())
        return {(it.get("parentUUID") or it.get("uuid", {})).get("string") for it in attributes} - {None}

    uuids = {gpu["uuid"] for gpu in guest.hardware()}
    eventually(lambda: guest.cluster.slices(NODE) and offered() == uuids, PATIENCE)


class Applied:
    """Manifests whose pods all run. Afterwards the hardware must be as it was, with nothing left on the node."""

    def __init__(self, guest, paths, pods):
        self._guest, self._count = guest, pods
        self._text = re.sub(r"image: \S+", f"image: {images.RED_HAT}", "\n---\n".join(it.read_text() for it in paths))

    def __enter__(self):
        self._before = self._guest.hardware()
        self._guest.cluster.kubectl("apply", "-f", "-", input=self._text)
        eventually(lambda: sum(map(is_ready, self._pods())) == self._count, PATIENCE)
        return self

    def __exit__(self, error, *_):
        if not error:
            guest = self._guest
            assert {restarts(each) for each in self._pods()} == {0}
            guest.cluster.kubectl("delete", "--wait=false", "-f", "-", input=self._text)
            claims = f"{RESOURCE_API}/resourceclaims"
            eventually(lambda: not self._pods() and not guest.cluster.api.get(claims)["items"], PATIENCE)
            assert (guest.hardware(), guest.leftovers()) == (self._before, "")

    def _pods(self):
        return [each for each in self._guest.cluster.pods() if each["metadata"]["namespace"] != helm.NAMESPACE]

    def printed(self, start, pattern, count):
        """What the containers of the pods whose namespace/name starts so have printed, once there is that much."""
        pods = [it for it in self._pods() if "{namespace}/{name}".format(**it["metadata"]).startswith(start)]

        def found():
            matches = [match for each in pods for match in re.findall(pattern, self._guest.log(each))]
            return len(matches) >= count and matches

        matches = eventually(found, PATIENCE, every=1)
        assert len(matches) == count
        return matches

    def gpus(self, start, count):
        return self.printed(start, r"UUID: (GPU-[^)]*)", count)

    def partitions(self, start, count):
        return self.printed(start, r"MIG (\S+) +Device.*UUID: (MIG-[^)]*)", count)


def mps_daemons(guest):
    return int(guest.shell("ls /var/lib/kubelet/plugins/gpu.nvidia.com/mps | wc -l"))


def test_the_examples_get_each_mode_and_leave_nothing(guest, defaults, release):
    wait_for_gpus(guest)
    pools = REPOSITORY / "examples/gpu-pool.yaml"
    guest.cluster.kubectl("apply", "-f", pools)
    eventually(lambda: all(map(guest.cluster.is_up_to_date, ("inference", "partitions"))), PATIENCE)
    with Applied(guest, sorted(set((REPOSITORY / "examples").glob("*.yaml")) - {pools}), pods=10) as applied:
        hardware = {gpu["uuid"]: gpu for gpu in guest.hardware()}
        (whole,), (sliced, *_) = applied.gpus("default/whole-gpu", 1), applied.gpus("default/time-slicing", 2)
        assert (hardware[whole]["timeSlice"], hardware[sliced]["timeSlice"]) == ("Default", "Long")
        assert [hardware[each]["index"] for each in applied.gpus("default/share-mps-", 2)] == [4, 4]
        assert applied.printed("default/share-burst", r"(\d+) MiB", 1) == ["4096"]
        assert [profile for profile, _ in applied.partitions("default/mig", 1)] == ["1g.10gb"]
        assert {profile for profile, _ in applied.partitions("default/mps-on-mig", 2)} == {"2g.20gb"}
        assert mps_daemons(guest) == 3
    guest.cluster.kubectl("delete", "-f", pools)


def test_nvidias_quickstart_gets_each_mode_and_leaves_nothing(guest, defaults, release):
    def quickstart(*numbers):
        return [outside_data(f"manifests/nvidia/quickstart/gpu-test{each}.yaml") for each in numbers]

    first = quickstart(1, 2, 3, 4)
    serve(guest, "a100s")
    with Applied(guest, first, pods=9) as applied:
        assert [len(set(applied.gpus(f"gpu-test{each}/", 2))) for each in (1, 2, 3)] == [2, 1, 1]
        profiles = sorted(profile for profile, _ in set(applied.partitions("gpu-test4/", 16)))
        assert profiles == ["1g.5gb"] * 8 + ["2g.10gb"] * 4 + ["3g.20gb"] * 4
    with Applied(guest, quickstart(5, "-mps"), pods=2) as applied:
        assert sorted(applied.printed("gpu-test5/", r"MPS: ?(.*)", 4)) == ["", "", "/tmp/nvidia-mps", "/tmp/nvidia-mps"]
        assert applied.printed("gpu-test-mps/", r"MPS: (.+)", 2) == ["/tmp/nvidia-mps"] * 2
        assert (mps_daemons(guest), [gpu["timeSlice"] for gpu in guest.hardware()].count("Long")) == (2, 1)
    with Applied(guest, quickstart(6), pods=4) as applied:
        sliced = [gpu["uuid"] for gpu in guest.hardware() if gpu["timeSlice"] == "Long"]
        assert sorted(applied.gpus("gpu-test6/", 4)) == sorted(sliced)
