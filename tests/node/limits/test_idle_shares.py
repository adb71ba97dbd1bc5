"""The real plugin suspends real processes on a simulated GPU, and users see it."""

import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from dra_driver.kube.api import DEVICES, POOLS
from dra_driver.model.api.maintenance.idle import OPT_OUT_ANNOTATION
from dra_driver.model.common.errors import DriverError
from tests.support import eventually
from tests.support.limiter import OUT_OF_MEMORY
from tests.support.manifests import share_config
from tests.support.node import booked
from tests.support.tenants import OVERSOLD, Tenant, may_suspend, pod, with_tenants
from tests.support.views import device, findings, gpu, gpu_json, scrape, values

GIB = 1024
SOON = [{"suspendAfter": "2s", "allowOptOut": True}]
LATE = [{"suspendAfter": "1h", "allowOptOut": True}]
OPTED_OUT = {OPT_OUT_ANNOTATION: "true"}


@pytest.fixture
def node_with(make_node):
    with ExitStack() as stack:
        yield lambda **spec: stack.enter_context(with_tenants(make_node("l4:1", **spec)))


def shown(tenant):
    return next(iter(gpu_json(tenant.node.sandbox, f"top pod {tenant.name}")["items"]), {})


def why(tenant):
    return " ".join(gpu(tenant.node.sandbox, f"why {tenant.name}").stdout.split())


def test_without_a_rule_idleness_is_shown_and_nothing_is_suspended(node_with):
    node = node_with(modes=["Share"])
    idle, busy = Tenant(node, "idle", 4), Tenant(node, "busy", 4)
    idle.client.write(GIB)
    busy.client.keep_busy(1_000_000)
    eventually(lambda: (shown(idle).get("idleSeconds") or 0) >= 3)
    listed = [each["name"] for each in gpu_json(node.sandbox, "top pod --sort-by idle")["items"]]
    assert listed.index(idle.name) < listed.index(busy.name)
    assert (shown(busy)["idleSeconds"] < 2, idle.state, shown(idle)["suspension"]) == (True, "RUNNING", None)
    (since,) = values(
        scrape(node.sandbox, node.name), "gpu_dra_claim_idle_since_timestamp_seconds", claim=idle.claim.name
    )
    assert 3 <= time.time() - since < 600
    with pytest.raises(DriverError, match="no pool turns suspending on"):
        gpu(node.sandbox, f"suspend {idle.name}")
    assert "suspendCheck" not in device(node.sandbox, f"{node.name}-gpu-0")


def test_an_idle_share_is_suspended_and_those_that_work_or_cannot_be_are_left_alone(node_with):
    node = node_with(idle=SOON)
    idle, busy, managed = (Tenant(node, name, 4) for name in ("idle", "busy", "managed"))
    exempt = Tenant(node, "exempt", 4, annotations=OPTED_OUT)
    busy.client.keep_busy(1_000_000)
    managed.client.take(64, "managed")
    idle.client.write(3 * GIB)
    idle.reaches("SUSPENDED")

    assert "frees 33" in eventually(lambda: idle.events("GPUSuspended"))[0]
    assert eventually(lambda: (shown(idle)["suspension"] or {}).get("freedMiB")) >= 3 * GIB
    assert "Suspended" in gpu(node.sandbox, f"top pod {idle.name}").stdout
    assert "until its next CUDA call" in why(idle)
    assert "it has used managed memory" in why(managed)
    assert "its pod has opted out" in why(exempt)
    said = " ".join(findings(node.sandbox, "Idle"))
    assert "with its data intact" in said
    assert f"cannot suspend default/{managed.claim.name}: it has used managed memory" in said

    def metric(name):
        return values(scrape(node.sandbox, node.name), f"gpu_dra_claim_{name}", claim=idle.claim.name)

    assert metric("suspended_bytes")[0] >= 3 << 30
    assert idle.client.is_intact()
    eventually(lambda: metric("resume_seconds") and metric("suspensions_total") >= [1])
    assert [each.report.suspensions for each in (busy, managed, exempt)] == [0, 0, 0]

    idle.reaches("SUSPENDED")
    node.api.request("PATCH", f"{POOLS}/{node.name}", {"spec": {"idle": None}})
    idle.reaches("RUNNING")
    eventually(lambda: not node.rig.files.tenant(idle.files).margin_mib)


def test_by_hand(node_with):
    node = node_with(idle=LATE)
    tenant = Tenant(node, "notebook", 4, annotations=OPTED_OUT)
    tenant.client.write(GIB)
    may_suspend(tenant)
    eventually(lambda: "suspended only by hand" in why(tenant))
    assert "is not suspended" in gpu(node.sandbox, f"resume {tenant.name}").stdout
    assert "suspended, which frees 1.3Gi" in gpu(node.sandbox, f"suspend {tenant.name}").stdout
    assert node.machine.memory_used(0) == 0
    assert "already suspended" in gpu(node.sandbox, f"suspend {tenant.name}").stdout
    assert "resumed in" in gpu(node.sandbox, f"resume {tenant.name}").stdout
    assert (tenant.state, tenant.client.is_intact()) == ("RUNNING", True)

    # A request is acted on once, though its annotation stays.
    assert gpu(node.sandbox, f"suspend {tenant.name}").exit_code == 0
    assert tenant.client.is_intact()
    node.restart()
    time.sleep(3)
    assert tenant.report.suspensions == 2
    with pytest.raises(DriverError, match="there is no pod"):
        gpu(node.sandbox, "suspend nobody")


def test_room_is_made_from_the_lowest_qos_and_only_within_a_request(node_with):
    pool = {"modes": ["Share"], "share": {"oversubscription": {"memory": 300}, "burst": {"maxQos": "high"}}}
    node = node_with(idle=LATE, turnLength="1s", **pool)
    high, low, late = (
        Tenant(node, name, 9, qos=qos) for name, qos in (("high", "high"), ("low", "low"), ("late", None))
    )
    may_suspend(high, low, late)
    assert [each.client.write(8 * GIB) for each in (high, low)] == [None, None]
    eventually(lambda: time.monotonic_ns() - low.report.called_at > 2e9)
    assert late.client.write(8 * GIB) is None
    assert [each.state for each in (high, low, late)] == ["RUNNING", "SUSPENDED", "RUNNING"]
    assert late.client.take(2 * GIB) == OUT_OF_MEMORY
    assert [each.client.is_intact() for each in (low, late, high)] == [True] * 3


def test_an_allocation_fails_if_no_neighbour_may_be_suspended(node_with):
    node = node_with(idle=LATE, turnLength="1s", **OVERSOLD)
    first, second = Tenant(node, "first", 16, annotations=OPTED_OUT), Tenant(node, "second", 16)
    may_suspend(first, second)
    assert [first.client.write(14 * GIB), second.client.write(14 * GIB)] == [None, OUT_OF_MEMORY]


def test_a_busy_tenant_keeps_its_memory_for_a_turn_and_the_one_that_waits_is_told(node_with):
    node = node_with(idle=LATE, turnLength="1h", **OVERSOLD)
    first, second = Tenant(node, "first", 16), Tenant(node, "second", 16)
    may_suspend(first, second)
    first.client.write(14 * GIB)
    first.client.keep_busy(1_000_000)
    second.client.send("write", 14 * GIB)
    eventually(lambda: second.events("GPUWaitingForMemory"))
    eventually(lambda: "it waits for GPU memory" in why(second))
    assert not select.select([second.client.process.stdout], [], [], 0)[0]
    first.client.rest()
    assert (second.client.receive(), first.state) == (None, "SUSPENDED")


def test_busy_tenants_take_turns_and_none_starves_or_thrashes(node_with):
    node = node_with(idle=LATE, turnLength="1s", **OVERSOLD)
    tenants = [Tenant(node, f"t{number}", 9) for number in range(5)]
    may_suspend(*tenants)
    began = time.monotonic()

    def work(tenant):
        assert tenant.client.write(8 * GIB) is None
        while min(each.report.suspensions for each in tenants) < 2:
            assert tenant.client.run(20_000_000) > 0
            assert time.monotonic() < began + 120
        return tenant.client.is_intact()

    with ThreadPoolExecutor(len(tenants)) as pool:
        assert list(pool.map(work, tenants)) == [True] * len(tenants)
    # Two fit, and each of those is suspended once in a turn at most.
    assert sum(each.report.suspensions for each in tenants) <= 2 * (time.monotonic() - began) + len(tenants)


def test_nothing_is_suspended_into_host_memory_that_is_not_there(node_with):
    node = node_with(idle=SOON)
    cgroup = node.paths.root / f"sys/fs/cgroup/kubepods.slice/pod1/cri-containerd-limited-{node.name}.scope"
    meminfo = node.paths.driver_root / "proc/meminfo"
    plenty = meminfo.read_text()
    tenant = Tenant(node, "limited", 4, limits={"memory": "3Gi"})
    tenant.client.write(2 * GIB)
    eventually(lambda: "cannot tell how much room" in why(tenant))

    def write(path, text):
        path.with_name("draft").write_text(text)
        path.with_name("draft").replace(path)

    cgroup.mkdir(parents=True)
    for name, text in {"stat": "inactive_file 0", "current": 1 << 30, "max": 3 << 30}.items():
        write(cgroup / f"memory.{name}", str(text))
    eventually(lambda: "would not fit under its container's memory limit" in why(tenant))
    write(meminfo, plenty.replace("805306368", "108000000"))
    write(cgroup / "memory.max", str(8 << 30))
    eventually(lambda: "the node has too little free memory" in why(tenant))
    assert not tenant.report.suspensions
    write(meminfo, plenty)
    tenant.reaches("SUSPENDED")

    write(cgroup / "memory.current", str((8 << 30) - 4096))
    tenant.reaches("RUNNING")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda machine: machine.inject("cuCheckpointProcessRestore", code=304),
            "could not resume this process (error 304)",
        ),
        (lambda machine: machine.inject("cuCheckpointProcessLock", code=801), "refuses to checkpoint"),
    ],
    ids=["restore", "lock"],
)
def test_a_node_whose_check_fails_suspends_nobody(make_node, spoil, cause):
    with with_tenants(make_node("l4:1", idle=SOON, start=False)) as node:
        spoil(node.machine)
        node.start()
        assert cause in eventually(lambda: node.reported("GPUSuspendCheckFailed"))[0]
        tenant = Tenant(node, "idle", 4)
        eventually(lambda: (shown(tenant).get("idleSeconds") or 0) >= 4)
        assert (tenant.state, tenant.report.suspensions) == ("RUNNING", 0)
        assert "check of suspending has failed" in why(tenant)
        assert cause in " ".join(findings(node.sandbox, "Idle"))


def test_a_short_process_between_polls_is_seen_on_a_partition_whose_work_nvml_does_not_show(make_node):
    node = make_node("a100-40+mig:1", start=False, modes=["MIG"], idle=[{"evictAfter": "8h"}])
    node.start("--poll-seconds=2")
    with with_tenants(node):
        claim = node.allocate("gpu-0-mig-1g5gb-19-6")
        node.prepare(claim)
        pod(node, f"short-{node.name}", claim)

        def idle_since():
            return values(scrape(node.sandbox, node.name), "gpu_dra_claim_idle_since_timestamp_seconds")

        eventually(lambda: node.api.find(f"{DEVICES}/{node.name}-gpu-0") and [] < idle_since() < [time.time() - 3])
        for _ in range(3):
            before = eventually(idle_since)
            with node.machine.client(0, "workload", *node.machine.instance_ids(0)):
                time.sleep(0.6)
            eventually(lambda before=before: idle_since() > before, 20)
            time.sleep(1)


def test_a_share_without_the_limiter_has_its_qos(node_with):
    node = node_with(share={"enforce": []})
    node.prepare(node.allocate(booked("gpu-0", memory="4Gi"), config=[share_config("critical")]))

    def levels():
        found = node.api.find(f"{DEVICES}/{node.name}-gpu-0") or {}
        return [each["qos"] for each in found.get("status", {}).get("tenants", ()) if each.get("prepared", True)]

    assert eventually(levels) == ["critical"]
