"""What a prepare does outside the plugin, in counts: requests, syncs, programs and files."""

from collections import Counter
from urllib.parse import parse_qs, urlsplit

from tests.support import eventually
from tests.support.fault_injector import FaultInjector
from tests.support.gateway import Gateway
from tests.support.manifests import time_slicing
from tests.support.node import booked


def traced(injector, node, claim):
    with injector.trap("plugin") as steps:
        node.prepare(claim)
    return Counter(step.verb for step in steps)


def test_a_prepare_syncs_one_file_and_does_no_more_on_a_full_node(make_node):
    node = make_node("h100:3", start=False)
    injector = FaultInjector(node)
    node.start()

    def costs():
        found = []
        for device in ("gpu-1", booked("gpu-0", memory="1Gi")):
            found.append(traced(injector, node, claim := node.allocate(device)))
            node.unprepare(claim)
        return found

    def fill(count):
        for _ in range(count):
            node.prepare(node.allocate(booked("gpu-0", memory="1Gi")))

    fill(1)
    costs()  # the first finds the driver's files
    before = costs()
    assert [(each["sync"], each["run"]) for each in before] == [(2, 0)] * 2  # the record, and its directory
    fill(20)
    costs()  # each new spec is read once
    assert costs() == before


def test_a_time_slice_that_is_set_already_takes_no_run_and_is_checked_afterwards(make_node):
    node = make_node("l4:1", start=False)
    injector = FaultInjector(node)
    node.start()
    node.offered()
    first, second = (node.allocate(booked("gpu-0", memory="1Gi"), config=[time_slicing("Long")]) for _ in range(2))
    assert traced(injector, node, first)["run"] == 2  # to note what was found, and to set it
    node.smi("compute-policy -i 0 --set-timeslice 1")
    assert traced(injector, node, second)["run"] == 0
    eventually(lambda: node.hardware()[0]["timeSlice"] == "Long")


def test_a_prepare_gets_its_claim_once_and_no_watch_is_of_all_claims_or_pods(make_node, workspace):
    node = make_node("l4:1", start=False)
    with Gateway(node.sandbox.paths.plugin_kubeconfig, workspace) as gateway:
        node.start(f"--kubeconfig={gateway.kubeconfig}", "--poll-seconds=60")
        node.offered()
        # Nothing is told to a claim with admin access afterwards, so each request for it is the prepare's.
        node.prepare(claim := node.allocate("gpu-0", admin=True))
        assert [line.split()[0] for line in gateway.requests if claim.name in line] == ["GET"]

        def watches():
            addresses = (urlsplit(line.split()[1]) for line in gateway.requests if "watch=true" in line)
            return {
                each.path.rpartition("/")[2]: parse_qs(each.query).get("fieldSelector", [""])[0] for each in addresses
            }

        eventually(lambda: len(watches()) >= 5)
        scopes = {kind: node.name in selector for kind, selector in watches().items()}
        assert scopes == {"nodes": True, "pods": True, "resourceslices": True, "gpudevices": True, "gpupools": False}
