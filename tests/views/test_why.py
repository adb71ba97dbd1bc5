"""Each cause, after the real scheduler's verdict. The real scheduler also tries each nearest request."""

import json
import multiprocessing
import os
import re
import shlex
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import NODES, RESOURCE_API, Api, namespaced
from dra_driver.planning.scheduling.scoring.gate import GATE
from dra_driver.sandbox.faults import NodeFaults
from dra_driver.sandbox.machine import Machine
from dra_driver.sandbox.processes import Processes
from tests.support import REPOSITORY, dra_driver, eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import container, hami, pod
from tests.support.manifests import DRIVER, ask, claim, opaque, pool, request, share, time_slicing, workload
from tests.support.taints import KEY, blind_user, rule, ruled
from tests.support.views import device, findings, gpu, gpu_json

PLAIN, MIG, SWITCHED, OLD = "node-0", "node-1", "node-2", "node-3"
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")


def selecting(expression):
    return {"selectors": [{"cel": {"expression": expression.replace("$", f"device.attributes['{DRIVER}']")}}]}


def runs(cluster, name, *requests, node=PLAIN, **options):
    cluster.apply(*workload(name, *requests, node=node, **options))
    eventually(lambda: cluster.api.get(f"/api/v1/namespaces/default/pods/{name}")["status"]["phase"] == "Running")


def waits(cluster, *requests, node=PLAIN, reason="Unschedulable", **options):
    cluster.apply(*workload("waiting", *requests, node=node, **options))
    cluster.unschedulable("waiting", reason=reason)
    return why(cluster)


def why(cluster):
    shown = gpu(cluster, "why waiting").stdout
    print(shown)
    answer = gpu_json(cluster, "why waiting")
    assert answer["summary"].split()[-1] in shown
    return answer


def nearest_runs(cluster, answer):
    nearest = answer["nearest"]
    runs(cluster, "nearest", {"name": "gpu", "exactly": nearest["exactly"]}, node=nearest["node"])
    return nearest["description"]


def says(answer, words):
    return words in " ".join([answer["summary"], *answer["details"], answer["remedy"] or ""])


@contextmanager
def sick(cluster, node, index):
    machine, name = Machine(cluster.paths.node(node).driver_root), f"{node}-gpu-{index}"
    machine.xid(index, 119)
    eventually(lambda: device(cluster, name)["state"] == "Unhealthy")
    eventually(lambda: cluster.offered(node).get(f"gpu-{index}", {"taints": True}).get("taints"))
    yield
    machine.recover(index)
    eventually(lambda: device(cluster, name)["state"] == "Healthy" and device(cluster, name)["offers"])
    eventually(lambda: "taints" not in cluster.offered(node).get(f"gpu-{index}", {"taints": True}))


class TestWithAllGates:
    @pytest.fixture(scope="class")
    @staticmethod
    def sandbox(tmp_path_factory):
        with Sandbox(tmp_path_factory.mktemp("why"), ["h100:2", "h100+mig:2", "h100:1", "l4:1,p4:1"]) as sandbox:
            sandbox.set_pools(
                pool(["Whole", "MIG", "Share"], name="mixed", node=SWITCHED), pool(["Whole"], name="whole", node=OLD)
            )
            eventually(lambda: device(sandbox, f"{OLD}-gpu-1")["offers"] == ["Whole"])
            eventually(lambda: device(sandbox, f"{SWITCHED}-gpu-0")["offers"] == ["Whole", "MIG"])
            yield sandbox

    def test_no_such_profile(self, cluster):
        answer = waits(cluster, request("2g.10gb"), node=MIG)
        assert (answer["cause"], says(answer, "1g.10gb, 1g.10gb+me, 1g.20gb, 2g.20gb")) == ("NoSuchProfile", True)
        assert nearest_runs(cluster, answer) == "a 1g.10gb partition"

    @pytest.mark.parametrize("wanted", [share("60Gi"), request()], ids=["share", "whole"])
    def test_memory_that_is_scattered_over_gpus(self, cluster, wanted):
        runs(cluster, "a", share("30Gi", **selecting("$.index == 0")))
        runs(cluster, "b", share("40Gi", **selecting("$.index == 1")))
        answer = waits(cluster, wanted)
        assert (answer["cause"], says(answer, "88.3Gi is free over 2 GPUs")) == ("Scattered", True)
        assert says(answer, "node-0/gpu-0 has 49.1Gi free, beside default/a")
        assert nearest_runs(cluster, answer) == "a share of 49Gi"

    def test_memory_that_is_scattered_over_slices(self, cluster):
        for name in "abcd":
            runs(cluster, name, request("1g.10gb"), node=SWITCHED)
        cluster.kubectl("delete", "pods", "b", "c")
        eventually(lambda: len(cluster.api.get(CLAIMS)["items"]) == 2)
        answer = waits(cluster, request("3g.40gb"), node=SWITCHED)
        assert (answer["cause"], says(answer, "in slices where that profile can lie")) == ("Scattered", True)
        assert nearest_runs(cluster, answer) == "a 2g.20gb partition"

    @pytest.mark.parametrize(
        ("holders", "wanted", "summary"),
        [
            ([request("1g.10gb", count=7)], "1g.10gb", "the GPUs that would do are taken"),
            ([request("4g.40gb"), request("1g.10gb", count=2)], "2g.20gb", "memory is free, but not enough compute"),
            ([request("1g.10gb+me")], "1g.10gb+me", "memory is free, but not enough media engines"),
        ],
        ids=["slices", "compute", "engines"],
    )
    def test_a_mig_gpu_that_no_move_would_make_room_on_is_full(self, cluster, holders, wanted, summary):
        for number, holder in enumerate(holders):
            runs(cluster, f"holder-{number}", holder, node=SWITCHED)
        answer = waits(cluster, request(wanted), node=SWITCHED)
        assert (answer["cause"], answer["summary"]) == ("Full", summary)
        assert says(answer, "has nothing free") == (wanted == "1g.10gb")

    def test_the_nearest_request_stays_in_its_pools_class(self, cluster):
        runs(cluster, "holder", request("4g.40gb"), node=SWITCHED)
        only = selecting("$.?profile.orValue('') == '7g.80gb' && $.productName.contains('H100')")
        answer = waits(cluster, request(deviceClassName=f"mixed.pool.{DRIVER}", **only), node=None)
        nearest = answer["nearest"]
        assert (nearest["node"], nearest["exactly"]["deviceClassName"]) == (SWITCHED, f"mixed.pool.{DRIVER}")
        assert ("H100" in str(nearest["exactly"]), nearest_runs(cluster, answer)) == (True, "a 3g.40gb partition")

    def test_gpus_are_free_only_where_the_cpus_are_taken(self, cluster):
        runs(cluster, "gpus", request(count=2))
        cpus = {"resources": {"requests": {"cpu": "200"}}}
        elsewhere = {"key": "kubernetes.io/hostname", "operator": "In", "values": [PLAIN, OLD]}
        required = {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
        template, waiting = workload("waiting", request())
        cluster.apply(pod(name="cpus", nodeName=OLD, **cpus))
        cluster.running(2)
        cluster.apply(template, waiting | {"spec": waiting["spec"] | cpus | {"affinity": affinity}})
        cluster.unschedulable("waiting")
        answer = why(cluster)
        assert (answer["cause"], answer["nearest"], says(answer, f"{OLD}: it has too little CPU")) == (
            "Full",
            None,
            True,
        )

    def test_all_are_taken(self, cluster):
        runs(cluster, "holder", request(count=2))
        answer = waits(cluster, share("1Gi"))
        assert (answer["cause"], answer["nearest"], says(answer, "beside default/holder")) == ("Full", None, True)

    def test_compute_is_taken(self, cluster):
        first = selecting("$.index == 0")
        runs(cluster, "holder", share("1Gi", 80, **first))
        answer = waits(cluster, share("2Gi", 50, **first))
        assert (answer["cause"], answer["summary"]) == ("Full", "memory is free, but not enough compute")
        assert nearest_runs(cluster, answer) == "a share of 2Gi and 20% of compute"

    @pytest.mark.parametrize(
        ("wanted", "nearest"), [(share("100Gi"), "a share of 79Gi"), (request(count=3), "2 whole GPUs")], ids=str
    )
    def test_more_than_there_is(self, cluster, wanted, nearest):
        answer = waits(cluster, wanted)
        assert (answer["cause"], nearest_runs(cluster, answer)) == ("TooLarge", nearest)

    @pytest.mark.parametrize(
        ("expression", "on_offer"),
        [
            ("$.productName.lowerAscii().matches('^.*a100')", "productName is NVIDIA H100 80GB HBM3"),
            (f"device.capacity['{DRIVER}'].memory.compareTo(quantity('100Gi')) >= 0", "memory is 81559Mi"),
            ("cel.bind(it, $, it.cudaComputeCapability.isGreaterThan(semver('9.0.0')))", "Capability is 9.0.0"),
        ],
    )
    def test_a_selector_matches_nothing(self, cluster, expression, on_offer):
        answer = waits(cluster, request(**selecting(expression)))
        assert (answer["cause"], says(answer, on_offer)) == ("SelectorMatchesNothing", True)
        if "memory" in expression:
            assert nearest_runs(cluster, answer) == "a whole GPU"
        else:
            assert answer["nearest"] is None  # which would be of another model

    def test_a_selector_fails(self, cluster):
        answer = waits(cluster, request(**selecting("$.profile == '1g.10gb'")), reason="SchedulerError")
        assert (answer["cause"], says(answer, "no such key: profile")) == ("SelectorFails", True)

    def test_the_gpu_is_unhealthy(self, cluster):
        runs(cluster, "holder", share("10Gi", **selecting("$.index == 0")))
        with sick(cluster, PLAIN, 1):
            answer = waits(cluster, request())
            assert (answer["cause"], says(answer, "reported XID 119")) == ("Unhealthy", True)
            assert nearest_runs(cluster, answer) == "a share of 69Gi"

    def test_a_rule_taints_the_gpu(self, cluster):
        first, blind = selecting("$.index == 0"), blind_user(cluster)
        with ruled(cluster, rule(node=PLAIN, device="gpu-0", effect="NoExecute")):
            answer = waits(cluster, request(**first, tolerations=[{"key": KEY, "effect": "NoSchedule"}]))
            assert answer["cause"] == "Tainted"
            assert says(answer, "node-0/gpu-0: tainted by DeviceTaintRule repair")
            unsure = gpu_json(cluster, "why waiting", kubeconfig=blind)
            assert (unsure["cause"], says(unsure, "may not list DeviceTaintRules")) == ("Unknown", True)
            (node,) = gpu_json(cluster, f"top node {PLAIN}")["nodes"]
            shown = [(it["state"], it["available"]["memoryMiB"] > 0) for it in node["gpus"]]
            assert (shown, node["totals"]["healthy"]) == ([("Tainted", False), ("Healthy", True)], 1)
            assert "shows as healthy" in gpu(cluster, "top node", blind).stderr
            assert nearest_runs(cluster, answer) == "a whole GPU"
            runs(cluster, "tolerant", request(**first, tolerations=[{"key": KEY, "effect": "NoExecute"}]))

    def test_a_rule_with_no_selector_taints_every_gpu(self, cluster):
        with ruled(cluster, rule()):
            answer = waits(cluster, request(), node=None)
            assert (answer["cause"], answer["nearest"]) == ("Tainted", None)

    def test_the_doctor_names_the_obvious_rules_which_leave_a_gpu_in_service(self, cluster):
        ours = rule("bare", pool=SWITCHED), rule("part", SWITCHED, device="gpu-0")
        theirs = rule("nic", driver="nic.example.com", pool=SWITCHED), rule("port", device="eth0")
        with ruled(cluster, *ours, *theirs):
            runs(cluster, "partition", request("1g.10gb"), node=SWITCHED)
            bare, part = (it for it in gpu_json(cluster, "doctor")["findings"] if it["topic"] == "Taints")
            assert bare["message"] == "DeviceTaintRule bare matches no device"
            assert f"pool: {SWITCHED}/{DRIVER}" in bare["remedy"]
            assert part["message"].startswith("only part of gpu-0 is tainted, by DeviceTaintRule part")
            assert part["nodes"] == [SWITCHED]

    def test_the_manuals_commands_take_one_whole_gpu_out_of_service(self, cluster, tmp_path):
        (script,) = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/tasks/device-taints.md").read_text(), re.DOTALL)
        variables = {"NODE": MIG, "GPU": "gpu-0", "PATH": f"{cluster.paths.kubectl.parent}:{os.environ['PATH']}"}
        with ruled(cluster):
            subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | variables, check=True)
            (said,) = findings(cluster, "Taints")
            assert said.startswith("warn gpu-0 is out of service")
            assert MIG not in findings(cluster, "GPUs")[0]
            runs(cluster, "other", request("7g.80gb"), node=MIG)
            assert waits(cluster, request(deviceClassName="mig.nvidia.com"), node=MIG)["cause"] == "Tainted"

    def test_a_scheduler_that_charges_counters_for_admin_access(self, cluster):
        cluster.kubectl("label", "namespace", "default", "resource.kubernetes.io/admin-access=true")
        runs(cluster, "holder", request("1g.10gb"), node=SWITCHED)
        answer = waits(cluster, request(adminAccess=True), node=SWITCHED)
        assert (answer["cause"], says(answer, "kubernetes#140729")) == ("SchedulerBug", True)
        assert any("kubernetes#140729" in each for each in findings(cluster, "Kubernetes"))

    def test_the_doctor_reads_each_nodes_kubelet_and_a_device_plugins_quota(self, cluster):
        info = cluster.api.get(f"{NODES}/{OLD}")["status"]["nodeInfo"]
        cluster.api.request("PATCH", f"{NODES}/{OLD}/status", {"status": {"nodeInfo": {"kubeletVersion": "v1.34.1"}}})
        cluster.kubectl("create", "quota", "old", "--hard=requests.volcano.sh/vgpu-number=4")
        found = gpu_json(cluster, "doctor")["findings"]
        cluster.api.request("PATCH", f"{NODES}/{OLD}/status", {"status": {"nodeInfo": info}})
        assert [it["nodes"] for it in found if "kubernetes#133926" in it["message"]] == [[OLD]]
        assert [it["message"].endswith("in default") for it in found if it["topic"] == "Quotas"] == [True]
        cluster.kubectl("create", "quota", "new", "--hard=share.gpu.nvidia.com.deviceclass.resource.k8s.io/devices=4")
        assert findings(cluster, "Quotas") == []

    def test_the_pool_offers_no_shares(self, cluster):
        answer = waits(cluster, share("4Gi"), node=OLD)
        assert (answer["cause"], says(answer, "GPUPool whole offers no shares")) == ("NotOffered", True)
        assert nearest_runs(cluster, answer) == "a whole GPU"

    def test_mig_is_off(self, cluster):
        answer = waits(cluster, request("1g.10gb"))
        assert (answer["cause"], says(answer, "no GPUPool that lists MIG")) == ("NotOffered", True)

    def test_quota(self, cluster):
        hard = {"gpu.nvidia.com.deviceclass.resource.k8s.io/devices": "1"}
        cluster.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
        eventually(lambda: cluster.api.get("/api/v1/namespaces/default/resourcequotas/q")["status"].get("used"))
        cluster.apply(*workload("waiting", request(count=2), node=PLAIN))
        eventually(lambda: "exceeded quota" in cluster.kubectl("events", "--for=pod/waiting").stdout)
        answer = why(cluster)
        assert (answer["cause"], says(answer, "it needs 2, and 0 of 1 are used")) == ("Quota", True)
        assert nearest_runs(cluster, answer) == "a whole GPU"

    def test_a_scheduler_that_cannot_count_shares_beside_partitions(self, cluster):
        answer = waits(cluster, share("15Gi"), node=SWITCHED)
        assert (answer["cause"], says(answer, "1.34.3 miscounts shares beside partitions")) == ("SchedulerBug", True)
        assert nearest_runs(cluster, answer) == "a 1g.20gb partition"

    def test_a_scheduler_that_misses_a_fit_under_a_constraint(self, cluster):
        tied = [{"matchAttribute": f"{DRIVER}/parentUUID"}]
        runs(cluster, "holder", request("4g.40gb"), node=MIG)
        answer = waits(cluster, request("3g.40gb", count=2), constraints=tied, node=MIG)
        assert (answer["cause"], says(answer, "kubernetes#140436")) == ("SchedulerBug", True)
        narrowed = request(
            deviceClassName="mig.nvidia.com", count=2, **selecting("$.profile == '3g.40gb' && $.index == 1")
        )
        runs(cluster, "remedy", narrowed, constraints=tied, node=MIG)

    def test_a_scheduler_that_booked_a_device_twice(self, cluster):
        """The race cannot be had at will, so the test makes the second allocation."""
        runs(cluster, "holder", request())
        (held,) = cluster.api.get(CLAIMS)["items"]
        cluster.apply(claim("twice", [request()]))
        cluster.api.request("PATCH", f"{CLAIMS}/twice/status", {"status": {"allocation": held["status"]["allocation"]}})
        _, waiting = workload("waiting", request())
        waiting["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "twice"}]
        cluster.apply(waiting)
        eventually(lambda: "is in use by" in cluster.kubectl("events", "--for=pod/waiting").stdout)
        answer = why(cluster)
        assert (answer["cause"], says(answer, "booked its device twice")) == ("SchedulerBug", True)

    def test_prepare_failed(self, cluster):
        cluster.apply(
            *workload("waiting", request(**selecting("$.index == 1")), config=[opaque(time_slicing("Long"))], node=OLD)
        )
        eventually(lambda: "Not Supported" in cluster.kubectl("events", "--for=pod/waiting").stdout)
        answer = why(cluster)
        assert (answer["cause"], says(answer, "remove timeSlicingConfig")) == ("PrepareFailed", True)
        (tenant,) = gpu_json(cluster, f"top node {OLD}")["nodes"][0]["gpus"][1]["tenants"]
        assert (tenant["pods"], tenant["prepared"]) == (["waiting"], False)

    def test_a_constraint_that_nothing_meets(self, cluster):
        answer = waits(cluster, request(count=2), constraints=[{"matchAttribute": f"{DRIVER}/uuid"}])
        assert (answer["cause"], nearest_runs(cluster, answer)) == ("Constraint", "a whole GPU")

    def test_of_alternatives_the_one_that_will_come_free(self, cluster):
        runs(cluster, "holder", request(count=2))
        choices = [{"name": "part", **ask("1g.10gb")}, {"name": "whole", **ask()}]
        assert waits(cluster, {"name": "gpu", "firstAvailable": choices})["cause"] == "Full"

    def test_more_devices_than_a_claim_can_have(self, cluster):
        answer = waits(cluster, request("1g.10gb", count=40), node=MIG, reason=None)
        assert (answer["cause"], says(answer, "at most 32 devices")) == ("TooLarge", True)

    def test_an_absurd_quantity_spoils_no_view(self, cluster):
        cluster.kubectl("delete", "validatingwebhookconfigurations", "--all")
        assert waits(cluster, share("100E"))["cause"] == "TooLarge"
        assert [each["name"] for each in gpu_json(cluster, "top pod")["items"]] == ["waiting"]

    def test_a_class_that_is_misspelt(self, cluster):
        answer = waits(cluster, request(deviceClassName="gpu.nvidia.org"))
        assert (answer["cause"], says(answer, 'did you mean "gpu.nvidia.com"')) == ("NoSuchClass", True)

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            ({"nodeSelector": {"team": "ml"}}, "NodesExcluded"),
            ({"schedulingGates": [{"name": "example.com/queue"}]}, "Gated"),
            ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "absent"}]}, "NoSuchClaim"),
            ({"resources": {"requests": {"cpu": "1000"}}}, "NotGPUs"),
            ({"schedulerName": "volcano"}, "NoScheduler"),
            ({"containers": [container(limits={"nvidia.com/gpualloc": "1"})]}, "NoSuchResource"),
            ({}, "NotWaiting"),
        ],
    )
    def test_causes_that_are_not_the_gpus(self, cluster, change, cause):
        template, waiting = workload("waiting", request(), node=PLAIN)
        cluster.apply(template, waiting | {"spec": waiting["spec"] | change})
        eventually(lambda: gpu_json(cluster, "why waiting")["cause"] == cause)
        assert why(cluster)["nearest"] is None


class TestWithNoGates:
    @pytest.fixture(scope="class")
    @staticmethod
    def sandbox(tmp_path_factory):
        with Sandbox(tmp_path_factory.mktemp("why"), ["h100:1", "h100+mig:1"], "none") as sandbox:
            yield sandbox

    def test_shares_need_a_gate(self, cluster):
        """With amounts, the webhook would refuse it."""
        answer = waits(cluster, share())
        assert (answer["cause"], says(answer, "DRAConsumableCapacity feature gate is off")) == ("GateOff", True)
        assert nearest_runs(cluster, answer) == "a whole GPU"

    def test_partitions_need_a_gate(self, cluster):
        answer = waits(cluster, request("1g.10gb"), node=MIG)
        assert (answer["cause"], says(answer, "DRAPartitionableDevices feature gate is off")) == ("GateOff", True)

    def test_a_sick_gpu_is_withdrawn(self, cluster):
        with sick(cluster, PLAIN, 0):
            answer = waits(cluster, request())
            assert (answer["cause"], says(answer, "reported XID 119"), answer["nearest"]) == ("Unhealthy", True, None)

    def test_a_plugin_that_is_down(self, cluster):
        plugin = NodeFaults(cluster.paths, PLAIN).process("node")
        plugin.suspend()
        try:
            cluster.kubectl("delete", "resourceslices", f"--field-selector=spec.nodeName={PLAIN}")  # as kubelet would
            answer = waits(cluster, request())
        finally:
            plugin.resume()
        assert (answer["cause"], says(answer, "node-0: its plugin is down")) == ("NoGPUs", True)

    def test_a_controller_and_a_scheduler_that_are_down(self, cluster):
        assert findings(cluster, "Controller") == ["ok the webhook answers"]
        stopped = [psutil.Process(Processes(cluster.paths).pid(name)) for name in ("controller", "kube-scheduler")]
        cluster.apply(workload("waiting", request())[0])
        try:
            for process in stopped:
                process.suspend()
            cluster.apply(pod(name="gated", schedulingGates=[{"name": GATE}]), pod(hami(gpu=0), name="unseen"))
            assert "wait a moment" in gpu_json(cluster, "why gated")["remedy"]
            eventually(lambda: gpu_json(cluster, "why unseen")["cause"] == "NoScheduler", every=1)
            answer = gpu_json(cluster, "why gated")
            assert (answer["cause"], says(answer, f"the driver's own gate {GATE}")) == ("ControllerDown", True)
            held, silent = findings(cluster, "Controller")
            assert held == f"fail it has not taken its gate {GATE} off 1 pod: default/gated"
            assert silent.startswith("fail the webhook does not answer")
            cluster.kubectl(*shlex.split(answer["remedy"].partition("Or run kubectl ")[2]))
            stopped[1].resume()
            cluster.running(2)
        finally:
            for process in stopped:
                process.resume()

    def test_applying_a_pool_warns_as_validate_does(self, cluster):
        text = json.dumps(pool(["Whole", "Share", "MIG"], gpus={"models": ["H100"]}))
        said = cluster.kubectl("apply", "--dry-run=server", "-f", "-", input=text).stderr
        checked = dra_driver("validate", "-", input=text).stdout.splitlines()[:-1]
        assert len(checked) == 3
        assert said.splitlines() == [f"Warning: {line.partition('GPUPool/pool: ')[2]}" for line in checked]

    def test_the_doctor_names_each_gate_and_what_to_do_without_it(self, cluster):
        gates = [each for each in gpu_json(cluster, "doctor")["findings"] if each["topic"] == "Gates"]
        assert [each["level"] for each in gates] == ["warn"] * 4
        assert ("DRAConsumableCapacity" in gates[0]["message"], "share.slots" in gates[0]["remedy"]) == (True, True)

    def test_a_user_needs_no_right_to_rules_that_are_not_served(self, cluster):
        waits(cluster, request(count=2))
        assert gpu_json(cluster, "why waiting", kubeconfig=blind_user(cluster))["nearest"]

    def test_a_running_controller_finds_the_rules_once_they_are_served(self, cluster):
        # A watch lasts as long as its process, and would log into the output of later tests.
        controller = multiprocessing.get_context("fork").Process(target=follow_the_api_version, args=[cluster])
        controller.start()
        controller.join()
        assert controller.exitcode == 0
        assert "the scheduler heeds no DeviceTaintRule" in findings(cluster, "Taints")[0]


def follow_the_api_version(cluster):
    inventory = Inventory(Api(cluster.paths.kubeconfig), DRIVER)
    inventory.start()
    eventually(lambda: inventory.synced and inventory.taints.is_settled)
    cluster.restart_api_server_with("--runtime-config=resource.k8s.io/v1alpha3=true")
    cluster.apply(rule(node=PLAIN))
    eventually(lambda: inventory.taints.gpus == {(PLAIN, "gpu-0")})
