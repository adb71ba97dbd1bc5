"""The image that buildah builds from the Dockerfile. `make test-image` also runs the other tests here on it."""

import hashlib
import json
import shlex
import tarfile
from pathlib import PurePosixPath

import pytest

from tests.support import dockerfile, images
from tests.support.manifests import claim, mps, opaque, request, share, time_slicing
from tests.support.release import pod

pytestmark = pytest.mark.usefixtures("built_image")

# Logs, a cache of inode numbers, and what a runtime mounts over.
VARYING = "/var/log", "/var/cache/ldconfig/aux-cache", "/etc/hosts", "/etc/resolv.conf"
MODES = {
    "whole": ([request()], []),
    "share": ([share("4Gi")], []),
    "mig": ([request("1g.10gb")], []),
    "time-slicing": ([request()], [opaque(time_slicing("Long"))]),
    "mps": ([request()], [opaque(mps(threads=25))]),
    "mps-on-mig": ([request("2g.20gb")], [opaque(mps("MigDeviceConfig", threads=50))]),
}


class Image:
    """An archive's config, and its files as a container finds them."""

    def __init__(self, path):
        self.entries, self.contents = {}, {}
        with tarfile.open(path) as archive:
            (manifest,) = json.load(archive.extractfile("manifest.json"))
            config = archive.extractfile(manifest["Config"]).read()
            for name in manifest["Layers"]:
                with tarfile.open(fileobj=archive.extractfile(name)) as layer:
                    for entry in layer:
                        self._add(layer, entry)
        self.identity = f"sha256:{hashlib.sha256(config).hexdigest()}"
        self.config = json.loads(config)["config"]

    def _add(self, layer, entry):
        path = PurePosixPath("/", entry.name)
        if path.name.startswith(".wh."):
            gone = path.with_name(path.name.removeprefix(".wh."))
            self.entries = {each: kept for each, kept in self.entries.items() if not each.is_relative_to(gone)}
        else:
            self.entries[path] = entry
            self.contents[path] = layer.extractfile(entry).read() if entry.isfile() or entry.islnk() else b""

    def describe(self, path):
        if not (entry := self.entries.get(path)):
            return None
        kind = tarfile.REGTYPE if entry.islnk() else entry.type
        return kind, entry.mode, entry.uid, entry.gid, entry.issym() and entry.linkname, self.contents[path]


@pytest.fixture(scope="module")
def built(built_image):
    return Image(built_image)


@pytest.fixture(scope="module")
def assembled(built_image, tmp_path_factory):
    path = tmp_path_factory.mktemp("assembled") / "driver.tar"
    images.write_assembled(dockerfile.assemble(), path)
    return Image(path)


def test_the_assembled_image_has_the_same_config(built, assembled):
    settings = {name: value for name, value in built.config.items() if value}
    assert settings.pop("Labels").keys() == {"io.buildah.version"}
    assert settings == assembled.config


def test_the_assembled_image_has_the_same_files(built, assembled):
    paths = {path for path in (*built.entries, *assembled.entries) if not any(map(path.is_relative_to, VARYING))}
    assert PurePosixPath("/opt/gpu-dra-driver/bin/dra-driver") in paths
    different = sorted(str(path) for path in paths if built.describe(path) != assembled.describe(path))
    assert different == []


def test_the_byte_code_is_still_valid_after_the_copy_between_stages(built):
    """Else each start compiles everything again, since the root is read-only."""
    compiled = [path for path in built.entries if path.suffix == ".pyc"]
    assert any(path.match("dra_driver/node/__pycache__/plugin.*") for path in compiled)

    def is_stale(path):
        source = path.parents[1] / f"{path.name.partition('.')[0]}.py"
        if built.entries[source].issym():
            return False
        header = built.contents[path][:16]
        by_time = not header[4] & 1  # as opposed to a hash, by PEP 552
        return by_time and int.from_bytes(header[8:12], "little") != int(built.entries[source].mtime)

    assert [str(path) for path in compiled if is_stale(path)] == []


def test_the_plugin_runs_from_the_built_image(guest, installed, built):
    (status,) = installed.only("plugin")["status"]["containerStatuses"]
    assert status["imageID"] == built.identity


def test_buildah_and_crun_give_a_container_what_containerd_and_runc_do_in_each_mode(guest, installed):
    # Not the device nodes' modes. Where a spec gives none, buildah itself asks for 0, and crun would choose 0666.
    script = """
        /tools/probe nvml
        /tools/probe load libcuda.so.1
        for node in $(/tools/busybox find /dev -type c -path '*nvidia*' -o -type c -path '*/dri/*'); do
            echo $(/tools/busybox stat -c '%n %t %T' $node) $(/tools/probe open $node)
        done
        /tools/busybox env | /tools/busybox grep -E '^(CUDA|NVIDIA)_'
        /tools/busybox cut -d' ' -f5,6 /proc/self/mountinfo | /tools/busybox grep -E 'nvidia|libnv|cuda|gpu-dra|preload'
        nvidia-smi --query-gpu=memory.total --format=csv,noheader
        [ -z "$CUDA_MPS_PIPE_DIRECTORY" ] || echo get_default_active_thread_percentage | nvidia-cuda-mps-control
    """
    container = guest.shell("buildah from --quiet docker-archive:/mnt/images/red-hat.tar").split()[-1]
    # buildah warns about its own hook directories whenever a container has a hook, and a share has one.
    run = (
        "buildah --log-level=error run --runtime=crun --cdi-config-dir=/run/cdi --network=host"
        " --volume=/mnt/tools:/tools:ro"
    )
    for mode, (requests, config) in MODES.items():
        running = installed.run(claim(mode, requests, config), pod(mode, mode, image=images.RED_HAT))[mode]
        spec = json.loads(guest.shell("cat /run/cdi/*"))
        (device,) = spec["devices"]
        found = guest.shell(
            f"{run} --device={spec['kind']}={device['name']} {container} /busybox sh -c {shlex.quote(script)}"
        ).splitlines()
        assert sorted(found) == sorted(guest.inside(running, script).splitlines()), mode
        assert installed.allocated(mode).get("parentUUID", installed.allocated(mode).get("uuid")) == found[0]
        installed.clear()
