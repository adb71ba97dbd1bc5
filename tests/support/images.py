"""The images that the guest runs, as archives that containerd imports."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from dra_driver.sandbox.binaries import conda_packages
from tests.support import REPOSITORY

DRIVER = "test.invalid/gpu-dra-driver"
RED_HAT = "test.invalid/red-hat:1"
PAUSE = "test.invalid/pause:1"
DEBIAN = f"{DRIVER}:1"
FIRST_RELEASE = f"{DRIVER}:first"
PRELOADING = "test.invalid/preloading:1"  # the Red Hat image with OWN_LIBRARY in its /etc/ld.so.preload
OWN_LIBRARY = "/usr/lib64/libown.so"
_PACKAGES = "opt/gpu-dra-driver/lib/python3.11/site-packages"
# As in Debian's own images.
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# So that the Red Hat image can stand in for those that examples/ and NVIDIA's quickstart name.
_SCRIPTS = {
    "usr/bin/sh": 'exec /busybox sh "$@"',
    "usr/bin/bash": 'exec /busybox sh "$@"',
    "usr/bin/sleep": "exec /busybox sleep 1d",
    "tmp/sample": 'nvidia-smi -L && echo "MPS: $CUDA_MPS_PIPE_DIRECTORY" && exec /busybox sleep 1d',
}


def assemble_driver(directory):
    """The driver's image without a container engine. Gives its root."""
    subprocess.run([REPOSITORY / "image/steps.sh", "assemble", directory], check=True)
    return directory / "root"


def _settings():
    settings = dict(re.findall(r"^(USER|ENTRYPOINT) (.*)", (REPOSITORY / "Dockerfile").read_text(), re.MULTILINE))
    return {"User": settings["USER"], "Entrypoint": json.loads(settings["ENTRYPOINT"])}


def write_assembled(root, path):
    archive(path, root, DEBIAN, _settings())


def write_unpacked(root, path, first_release=None):
    """The image with an empty layer. Its files go beside it, and the guest mounts them in that layer's place.

    With the source tree of the first release, the image of that goes beside it too.
    """
    layer = path.with_name("driver-layer")
    layer.mkdir()
    write_assembled(layer, path)
    if first_release:
        _write_first_release(path.parent / "images/first-release.tar", layer, first_release)
    subprocess.run(["cp", "--archive", "--no-target-directory", root, layer], check=True)


def _write_first_release(path, base, source):
    """The driver's image, with that tree's package in a second layer. It needs no library that today's lacks."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        package = root / _PACKAGES / "dra_driver"
        shutil.copytree(source / "dra_driver", package)
        subprocess.run(["make", "-s", "-C", source / "native/limiter", f"OUT={package}/gpu/limiter/built"], check=True)
        compile_all = ["/usr/bin/python3", "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", package]
        subprocess.run(compile_all, check=True)
        (package / ".wh..wh..opq").touch()  # hides today's modules
        archive(path, base, FIRST_RELEASE, _settings(), root)


def write_images(directory, busybox):
    """All but the driver's."""
    directory.mkdir()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        shutil.copy(busybox, root)
        archive(directory / "pause.tar", root, PAUSE, {"Entrypoint": ["/busybox", "sleep", "100d"]})
        # The glibc of a Red Hat 9 rebuild, whose loader searches /usr/lib64 and knows no Debian directory.
        glibc = conda_packages("glibc-2.34", ["sysroot_linux-64==2.34"]) / "x86_64-conda-linux-gnu/sysroot/lib64"
        (root / "usr/lib64").mkdir(parents=True)
        (root / "usr/lib").mkdir()
        for link in ("lib", "lib64"):
            (root / link).symlink_to(f"usr/{link}")
        for library in glibc.glob("*.so.[0-9]"):
            shutil.copy(library, root / "usr/lib64")
        for path, line in _SCRIPTS.items():
            (root / path).parent.mkdir(exist_ok=True)
            (root / path).write_text(f"#!/busybox sh\n{line}\n")
            (root / path).chmod(0o755)
        archive(directory / "red-hat.tar", root, RED_HAT, {})
        build_own_library(root / OWN_LIBRARY[1:])
        (root / "etc").mkdir()
        (root / "etc/ld.so.preload").write_text(OWN_LIBRARY)
        archive(directory / "preloading.tar", root, PRELOADING, {})


def build_own_library(path):
    """A program in which it takes effect has the user ID 4242."""
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=b"unsigned getuid(void) { return 4242; }", check=True)


def archive(path, root, tag, config, *upper_roots):
    """One layer for each root."""
    pack = ["tar", "--create", "--numeric-owner", "--directory"]
    layers = {
        f"{number}.tar": subprocess.check_output([*pack, it, "."]) for number, it in enumerate((root, *upper_roots))
    }
    digests = [f"sha256:{hashlib.sha256(each).hexdigest()}" for each in layers.values()]
    image = {
        "os": "linux",
        "architecture": "amd64",
        "config": {"Env": [_PATH], **config},
        "rootfs": {"type": "layers", "diff_ids": digests},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": list(layers)}]
    files = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(image).encode()}
    with tarfile.open(path, "w") as tar:
        for name, content in (files | layers).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
