"""The Dockerfile, built by buildah in the emulated machine, which has no network meanwhile."""

import hashlib
import re
import shutil
import subprocess
import sys
import tarfile

from dra_driver.sandbox.binaries import cache_directory
from tests.support import REPOSITORY, images, qemu

CACHE = cache_directory() / "dockerfile"
_DOWNLOADS = CACHE / "downloads"
_BUILD_SECONDS = 3600


def guest_with_buildah():
    return qemu.build("guest-with-buildah", "--include=buildah,crun,netavark")


def assemble():
    """The root that `image/steps.sh assemble` gives, from Debian's packages of the same day as the built image's."""
    return images.assemble_driver(_DOWNLOADS / "assembled")


def build(directory):
    """The image's archive. It is kept until a file that it is made from changes."""
    recipe = ["Dockerfile", "image", "scripts/debian-root.sh", "tests/guest/machine/offline.sh"]
    stamp = _DOWNLOADS / _digest(recipe)
    if not stamp.exists():
        shutil.rmtree(CACHE, ignore_errors=True)
        subprocess.run([qemu.SOURCES / "offline.sh", _DOWNLOADS, sys.executable], check=True)
        assemble()
        stamp.touch()

    sources = re.findall(r"^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE)
    image = CACHE / "built" / _digest([*sources, ".dockerignore", "tests/guest/machine/buildah.sh"]) / "driver.tar"
    if not image.exists():
        _run_buildah(directory)
        shutil.rmtree(CACHE / "built", ignore_errors=True)
        image.parent.mkdir(parents=True)
        shutil.move(directory / "driver.tar", image)
    return image


def _digest(paths):
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *paths]
    names = subprocess.check_output(command, cwd=REPOSITORY, text=True).split("\0")
    digest = hashlib.sha256()
    for name in sorted(names):
        path = REPOSITORY / name
        if path.is_file():
            digest.update(repr((name, path.stat().st_mode, path.read_bytes())).encode())
    return digest.hexdigest()


def _run_buildah(directory):
    disk = directory / "disk"
    # With all that a working tree has gathered, so that .dockerignore has its work to do.
    shutil.copytree(REPOSITORY, disk / "context", symlinks=True, ignore=shutil.ignore_patterns(".git", ".venv"))
    shutil.copytree(_DOWNLOADS / "packages", disk / "packages")
    shutil.copy(qemu.SOURCES / "boot.sh", disk)
    shutil.copy(qemu.SOURCES / "buildah.sh", disk / "init.sh")
    images.archive(disk / "base.tar", _DOWNLOADS / "base", "test.invalid/base:1", {"Cmd": ["bash"]})
    qemu.pack(disk)
    with open(directory / "result.img", "wb") as result:
        result.truncate(1 << 30)

    command = qemu.command(guest_with_buildah(), "-drive", "file=result.img,format=raw,if=virtio,index=2")
    try:
        subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, timeout=_BUILD_SECONDS, check=True)
        with tarfile.open(directory / "result.img", "r:") as result:
            assert result.getnames() == ["driver.tar"], "the build failed"
            (directory / "driver.tar").write_bytes(result.extractfile("driver.tar").read())
    finally:
        print((directory / "console.log").read_text(errors="replace"))
        (directory / "disk.img").unlink()
        (directory / "result.img").unlink()
