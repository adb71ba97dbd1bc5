"""From a claim, through the real plugin and its CDI spec, to CUDA clients under the limiter."""

import json
from pathlib import Path

import pytest

from dra_driver.gpu.limiter.layout import unpack
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY
from tests.support import dra_driver, eventually
from tests.support.limiter import OUT_OF_MEMORY, Rig
from tests.support.manifests import mps, share_config
from tests.support.node import booked

PARTITION = "gpu-1-mig-3g40gb-9-4"


@pytest.fixture
def run(request):
    def run(node, *containers, **variables):
        """A client with the shares that these specs mount."""
        rig = Rig(node.paths.state, node.paths.driver_root / "usr/lib64", [], context_mib=320)
        request.addfinalizer(rig.close)
        mounts = {path: mount for container in containers for path, mount in container["mounts"].items()}
        preloaded = Path(mounts["/etc/ld.so.preload"]["hostPath"]).read_text().strip()
        assert Path(mounts[preloaded]["hostPath"]).read_bytes().startswith(b"\x7fELF")
        shares = [path for path in map(Path, mounts) if path.parent == Path(LIMITER_DIRECTORY, "shares")]
        return rig.client(*(Path(mounts[str(path)]["hostPath"]).name for path in shares), **variables)

    return run


def usage(node):
    return json.loads(dra_driver("usage", f"--plugins-dir={node.paths.plugins}", "-o", "json").stdout)


def test_limits_hold_through_a_restart_and_leave_nothing_behind(make_node, run):
    node = make_node("l4:1,h100:1", modes=["Whole", "Share", "MIG"], share={"burst": {"memory": 150}})
    small = node.allocate(booked("gpu-0", memory="2Gi"), booked("gpu-0", memory="2Gi"))
    large = node.allocate(booked("gpu-0", memory="10Gi"), config=[share_config(memory="15Gi")])
    part = node.allocate(booked(PARTITION, memory="4Gi"))
    first, neighbour = run(node, node.prepare(small)), run(node, node.prepare(large))
    assert [first.take(5120), first.take(3072), neighbour.take(14336)] == [OUT_OF_MEMORY, None, None]
    assert run(node, node.prepare(part), CUDA_VISIBLE_DEVICES="1").memory()["total"] == 4096

    node.restart()
    second = run(node, node.prepare(small))
    assert second.take(3072) == OUT_OF_MEMORY
    used = {each["claim"]: (each["memoryUsedMiB"], each["memoryLimitMiB"]) for each in usage(node)}
    assert used == {small.name: (3712, 4096), large.name: (14656, 15360), part.name: (320, 4096)}

    assert "share.burst.memory" in node.refuse(
        node.allocate(booked("gpu-0", memory="1Gi"), config=[share_config(memory="2Gi")])
    )
    node.unprepare(small, large, part)
    assert (usage(node), node.leftovers()) == ([], {})


def test_a_shares_files_go_even_if_its_record_was_deleted(make_node):
    node = make_node("l4:1")
    claim = node.allocate(booked("gpu-0", memory="4Gi"))
    node.prepare(claim)
    next(node.paths.state.glob("gpus/*.json")).unlink()
    node.unprepare(claim)
    assert node.leftovers() == {}


def test_the_plugin_lends_idle_compute(make_node, run):
    node = make_node("l4:1", share={"enforce": ["memory", "compute"]})
    claim = node.allocate(booked("gpu-0", memory="4Gi", compute="10"), config=[share_config("high", compute=60)])
    run(node, node.prepare(claim)).keep_busy(1e6)
    (limits,) = node.paths.state.glob("limiter/shares/*/limits")
    eventually(lambda: unpack("share_limits", limits.read_bytes()).allowance.permille == 600)
    (share,) = eventually(lambda: [each for each in usage(node) if each["busyPercent"]])
    assert (share["computeRequest"], share["computeLimit"], share["qos"]) == (10, 60, "high")
    row = dra_driver("usage", f"--plugins-dir={node.paths.plugins}").stdout.splitlines()[1].split()
    assert row[:4] + row[5:] == [f"default/{claim.name}", "gpu-0", "320Mi", "4096Mi", "10%", "60%", "high"]


@pytest.mark.parametrize("config", [[], [mps()]], ids=["time-sliced", "own daemon"])
def test_with_no_pool_a_tenant_is_held_back_for_a_neighbour_that_booked_compute(make_node, run, config):
    node = make_node("l4:1")
    node.start_supervisor()
    owner = node.allocate(booked("gpu-0", memory="4Gi", compute="90"))
    other = node.allocate(booked("gpu-0", memory="4Gi"), config=config)
    for claim in (owner, other):
        run(node, node.prepare(claim)).keep_busy(1e6)
    (directory,) = node.paths.state.glob(f"limiter/shares/{other.uid}-*")
    eventually(lambda: unpack("share_ledger", (directory / "ledger").read_bytes()).held_at)
    eventually(lambda: unpack("share_limits", (directory / "limits").read_bytes()).allowance.permille < 200)


def test_whole_gpus_and_pools_that_enforce_nothing_get_no_limiter(make_node):
    node = make_node("l4:2", start=False)
    node.set_pool(None, gpus={"indices": [0]}, share={"enforce": []})
    node.start()
    for device in (booked("gpu-0", memory="4Gi"), "gpu-1"):
        assert "/etc/ld.so.preload" not in node.prepare(node.allocate(device))["mounts"]
