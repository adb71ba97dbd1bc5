"""The kernel holds each ledger to its size. A mount namespace plays the host, so that no mount outlives a test."""

import errno
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dra_driver.gpu.limiter.layout import size_of
from tests.support import eventually
from tests.support.limiter import OUT_OF_MEMORY, Rig
from tests.support.node import booked

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount", "--propagation=shared"]
CAPPED = "--cap-ledgers"


class Host:
    """Each plugin gets a namespace of its own, which shares mounts with the host's as a Bidirectional volume does."""

    def __init__(self, node):
        self._node = node
        self._launch = node.launcher

    def boot(self):
        self._init = self._launch([*UNSHARE, "sleep", "infinity"], self._node.paths.root / "log")
        eventually(lambda: Path(f"/proc/{self._init.pid}/comm").read_text() == "sleep\n")
        enter = ["nsenter", f"--target={self._init.pid}", "--user", "--mount", "--preserve-credentials"]
        container = [*enter, "unshare", "--mount", "--propagation=unchanged"]
        self._node.launcher = lambda command, log: self._launch([*container, *command], log)

    def halt(self):
        self._init.kill()
        self._init.wait()

    def mounts(self):
        lines = Path(f"/proc/{self._init.pid}/mounts").read_text().splitlines()
        return [line for line in lines if str(self._node.paths.root) in line]

    def prepare(self, claim):
        """The limits and the ledger that the claim's spec mounts, as the host's runtime finds them."""
        assert not self._node.try_prepare(claim).error
        (spec,) = self._node.paths.cdi.glob(f"*{claim.uid}.json")
        *_, directory, ledger = json.loads(spec.read_text())["devices"][0]["containerEdits"]["mounts"]
        assert ledger["containerPath"] == f"{directory['containerPath']}/ledger"
        root = f"/proc/{self._init.pid}/root"
        assert Path(root + directory["hostPath"], "ledger").is_file()  # to mount over, since that is read-only
        return {"limits": Path(root + directory["hostPath"], "limits"), "ledger": Path(root + ledger["hostPath"])}


@pytest.fixture
def node(make_node):
    return make_node("l4:1", start=False)


@pytest.fixture
def host(node):
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    host = Host(node)
    host.boot()
    yield host
    host.halt()


def share(node):
    return node.allocate(booked("gpu-0", memory="4Gi"))


def client(rig, host, claim):
    directory = rig.files.shares / claim.name
    directory.mkdir(parents=True, exist_ok=True)
    for name, source in host.prepare(claim).items():
        (directory / name).unlink(missing_ok=True)
        (directory / name).symlink_to(source)
    return rig.client(claim.name)


def add_attributes(file):
    for number in range(8):
        os.setxattr(file.fileno(), f"user.{number}", bytes(1024))


def test_a_ledger_cannot_grow_and_outlasts_its_plugin(node, host, workspace):
    node.start(CAPPED)
    hostile = share(node)
    honest = share(node)
    path = host.prepare(hostile)["ledger"]
    page = os.sysconf("SC_PAGESIZE")
    with path.open("r+b", buffering=0) as file:
        for grow in (
            lambda: os.posix_fallocate(file.fileno(), 0, 1 << 24),
            lambda: [file.write(bytes(page)) for _ in range(4096)],
            lambda: os.pwrite(file.fileno(), b"x", 1 << 40),
            lambda: add_attributes(file),
        ):
            with pytest.raises(OSError, match=f"Errno ({errno.ENOSPC}|{errno.ENOTSUP})"):
                grow()
    assert path.stat().st_blocks * 512 < size_of("share_ledger") + page

    with Rig(workspace, node.paths.driver_root / "usr/lib64", [], context_mib=320) as rig:
        assert client(rig, host, honest).take(3072) is None
        node.kill()
        node.start(CAPPED)
        assert client(rig, host, honest).take(3072) == OUT_OF_MEMORY
    host.prepare(hostile)
    assert len(host.mounts()) == 2
    with path.open("rb"):
        node.unprepare(hostile, honest)
    assert (host.mounts(), node.leftovers()) == ([], {})


def test_a_share_that_began_without_a_cap_keeps_its_ledger_until_a_reboot(node, host):
    node.start()
    old = share(node)
    new = share(node)
    before = host.prepare(old)
    inode = before["ledger"].stat().st_ino
    node.kill()
    node.start(CAPPED)
    assert (host.prepare(old), before["ledger"].stat().st_ino, host.mounts()) == (before, inode, [])
    host.prepare(new)

    node.power_off()
    host.halt()
    host.boot()
    node.power_on()
    assert [host.prepare(each)["ledger"].stat().st_size for each in (old, new)] == [size_of("share_ledger")] * 2
    assert len(host.mounts()) == 2


def test_the_garbage_collector_unmounts_a_ledger_that_no_claim_has(node, host):
    node.start(CAPPED)
    claim = share(node)
    host.prepare(claim)
    node.kill()
    node.delete(claim)
    for directory in (node.paths.cdi.parent, node.paths.state / "gpus", node.paths.state / "limiter/shares"):
        shutil.rmtree(directory)
    assert host.mounts()
    node.start(CAPPED)
    eventually(lambda: not host.mounts() and not node.leftovers())


def test_a_plugin_that_may_not_mount_refuses_the_share(node, host):
    launch = node.launcher
    node.launcher = lambda command, log: launch(["setpriv", "--bounding-set=-sys_admin", *command], log)
    node.start(CAPPED)
    assert "cannot mount a tmpfs for the share's ledger" in node.refuse(share(node))
