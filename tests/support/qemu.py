"""The software-emulated machine, outside which no container runtime and no image builder is started."""

import shutil
import subprocess

from dra_driver.sandbox.binaries import cache_directory
from tests.support import REPOSITORY

SOURCES = REPOSITORY / "tests/guest/machine"


def build(name, *options):
    """The cache's directory `name`, with the machine's kernel and first disk. The options are mmdebstrap's."""
    built = cache_directory() / name
    subprocess.run([SOURCES / "build.sh", built, *options], check=True)
    return built


def pack(directory):
    """Turns it into disk.img beside it, the machine's second disk. Its init.sh is the machine's first process."""
    subprocess.run(["mkfs.ext4", "-q", "-d", directory, directory.with_name("disk.img"), "2G"], check=True)
    shutil.rmtree(directory)


def command(built, *devices):
    """To be run beside disk.img, where it writes console.log. The machine has no network but what `devices` adds."""
    options = [
        # The least processor that Red Hat 9 runs on. Newer instructions are slow to emulate.
        "-accel tcg,thread=multi -cpu Nehalem -smp 2 -m 4096 -nodefaults -display none -no-reboot",
        "-serial file:console.log -drive file=disk.img,format=raw,if=virtio,index=1,snapshot=on",
        "-runas nobody",  # so that not even the guest's root is root here
    ]
    # QEMU reuses the code that it has translated only at the same addresses, hence norandmaps.
    speed = "norandmaps mitigations=off init_on_alloc=0 audit=0 apparmor=0 nowatchdog tsc=reliable"
    speed += " psi=0 randomize_kstack_offset=off hardened_usercopy=off"
    return [
        *("qemu-system-x86_64", "-drive", f"file={built}/root.img,format=raw,if=virtio,snapshot=on"),
        *" ".join(options).split(),
        *devices,
        *("-kernel", built / "kernel", "-initrd", built / "initramfs"),
        *("-append", f"root=/dev/vda init=/init console=ttyS0 quiet panic=-1 maxcpus=1 {speed} gpu-dra-guest"),
    ]
