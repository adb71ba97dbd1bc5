"""Tenants of one device, in the real plugin and supervisor."""

import psutil

from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY
from dra_driver.sandbox import reports
from dra_driver.sandbox.kubelet.runtime import resolve_cdi
from tests.support import eventually
from tests.support.manifests import mps, opaque, time_slicing
from tests.support.node import booked

LIMITS = "get_default_active_thread_percentage", "get_default_device_pinned_mem_limit 0"
PARTITION = "gpu-0-mig-3g40gb-9-4"


def in_common(container):
    """All but the limits and the ledger, which each claim has to itself."""
    own = f"{LIMITER_DIRECTORY}/shares/"
    return container | {"mounts": {path: each for path, each in container["mounts"].items() if own not in path}}


def test_a_claims_own_daemon_stays_inside_its_share(make_node, tools):
    node = make_node("l4:1", tools=tools, share={"enforce": ["memory"]})
    node.start_supervisor()
    plain = node.allocate(booked("gpu-0", memory="4Gi"))
    first = node.allocate(booked("gpu-0", memory="10Gi", compute="25"), config=[mps(threads=100)])
    second = node.allocate(booked("gpu-0", memory="512Mi"), config=[mps()])
    assert "CUDA_MPS_PIPE_DIRECTORY" not in node.prepare(plain)["env"]
    assert node.ask_mps(node.prepare(first), *LIMITS) == ["25.0", "10G"]
    assert node.ask_mps(node.prepare(second), *LIMITS) == ["100.0", "512M"]
    assert [(gpu["computeMode"], gpu["mpsDaemons"]) for gpu in node.hardware()] == [("DEFAULT", 2)]
    node.unprepare(first, plain, second)
    assert (node.hardware()[0]["mpsDaemons"], node.leftovers()) == (0, {})


def test_a_pools_daemon_serves_all_tenants_and_is_never_restarted_for_one(make_node, tools):
    """NVIDIA's daemon of driver 550 has no multi-user mode, and the stand-in has."""
    node = make_node("l4:1", tools=tools, share={"strategy": "MPS"})
    node.start_supervisor()
    first, second = (node.allocate(booked("gpu-0", memory="4Gi")) for _ in range(2))
    container = node.prepare(first)
    (pid,) = daemons = reports.mps_daemons(node.paths)
    assert ("-M" in psutil.Process(pid).cmdline()) == (tools is None)
    node.restart()
    assert in_common(node.prepare(second))["mounts"] == in_common(container)["mounts"]
    node.unprepare(first)
    assert reports.mps_daemons(node.paths) == daemons
    assert node.ask_mps(container, LIMITS[0]) == ["100.0"]
    node.unprepare(second)
    assert (reports.mps_daemons(node.paths), node.leftovers()) == ({}, {})


def test_tenants_never_fail_on_each_others_settings_and_leave_the_gpu_as_it_was(make_node):
    node = make_node("l4:1,p4:1")
    node.smi("-i 0 -c EXCLUSIVE_PROCESS")
    before = node.hardware()
    long, short, plain = (
        node.allocate(booked("gpu-0", memory="1Gi"), config=config)
        for config in ([time_slicing("Long")], [time_slicing("Short")], [])
    )
    seen = []
    for act, claim in [(node.prepare, c) for c in (long, short, plain)] + [(node.unprepare, c) for c in (short, long)]:
        act(claim)
        seen.append((node.hardware()[0]["computeMode"], node.hardware()[0]["timeSlice"]))
    assert seen == [("DEFAULT", length) for length in ("Long", "Short", "Short", "Long", "Default")]
    node.unprepare(plain)
    assert node.hardware() == before

    node.prepare(node.allocate(booked("gpu-1", memory="1Gi")))
    assert "Not Supported" in node.refuse(node.allocate(booked("gpu-1", memory="1Gi"), config=[time_slicing("Long")]))
    node.prepare(node.allocate(booked("gpu-1", memory="1Gi")))


def test_two_requests_on_one_gpu_keep_their_own_configs_and_share_ids(make_node):
    node = make_node("l4:1")
    node.start_supervisor()
    shares = [booked("gpu-0", memory="2Gi"), booked("gpu-0", memory="4Gi")]
    claim = node.allocate(*shares, config=[opaque(mps(), "r1")])
    devices = node.try_prepare(claim).devices
    assert [device.share_id for device in devices] == [share["shareID"] for share in shares]
    plain, served = (resolve_cdi(node.paths.cdi, device.cdi_device_ids) for device in devices)
    assert "CUDA_MPS_PIPE_DIRECTORY" not in plain["env"]
    assert node.ask_mps(served, LIMITS[1]) == ["4G"]
    assert node.try_prepare(claim).devices == devices


def test_a_shared_partition_is_made_for_the_first_tenant_and_goes_with_the_last(make_node):
    node = make_node("h100:1", modes=["Share", "MIG"], mig={"layout": {"3g.40gb": 2}})
    before = node.hardware()
    first, second = (node.allocate(booked(PARTITION, memory="19Gi")) for _ in range(2))
    assert in_common(node.prepare(first)) == in_common(node.prepare(second))
    made = node.hardware()
    assert "has no room" in node.refuse(node.allocate(booked(PARTITION, memory="2Gi")))
    node.unprepare(first)
    assert (node.hardware(), node.partitions()) == (made, [("3g.40gb", 4)])
    node.unprepare(second)
    assert (node.hardware(), node.leftovers()) == (before, {})


def test_nvidias_value_reaches_gpus_without_a_pool(make_node):
    node = make_node("l4:2", start=False)
    node.set_pool(["Whole"], gpus={"indices": [1]})
    node.start("--consumable-shares=4")
    capacities = [device["capacity"] for device in eventually(node.offered).values()]
    assert [each.get("shares", {}).get("value") for each in capacities] == ["4", None]


def test_a_placeholder_is_refused_with_the_remedy(make_node):
    node = make_node("l4:1")
    assert "type != 'placeholder'" in node.refuse(node.allocate("placeholder-0-0"))


def test_shares_that_were_allocated_out_of_the_total_outlast_a_reboot_and_leave_no_room(make_node):
    def earlier(memory):
        chosen = booked("gpu-0", memory=memory)
        del chosen["consumedCapacity"]["usableMemory"]
        return node.allocate(chosen)

    node = make_node("l4:1")
    halves = [earlier("11517Mi") for _ in range(2)]
    before = [node.prepare(claim) for claim in halves]
    node.reboot()
    assert [node.prepare(claim) for claim in halves] == before
    node.unprepare(halves[0])
    assert "11517 of 22563 that are usable" in node.refuse(node.allocate(booked("gpu-0", memory="11517Mi")))
