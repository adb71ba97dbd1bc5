"""A cordon stays with its GPU, and a GPU that is not seen is not condemned at once."""

import random

import pytest

from dra_driver.model.api.device import DETACHED, REBOOT, REPLACE, UNHEALTHY, DeviceStatus, Host
from dra_driver.model.api.maintenance.device_spec import ADMINISTRATOR, REMEDIATION, Cordon, DeviceSpec, spec_of
from dra_driver.planning.recovery.resets import why_reboot
from dra_driver.planning.status.device_objects import UnseenGpus, out_of_service, plan_device_writes, with_unseen
from tests.support.manifests import DRIVER

NODE = {"name": "node", "uid": "node"}


def statuses(uuids):
    common = {"node_name": "node", "driver": DRIVER, "model": "L4", "host": Host(boot_id="first")}
    return [DeviceStatus(name=f"gpu-{index}", uuid=uuid, index=index, **common) for index, uuid in enumerate(uuids)]


def cordoned_after(before, cordoned, after):
    """The UUIDs of the GPUs that have a cordon, each with the one that it was made for."""
    stored = {each["metadata"]["name"]: each for each in plan_device_writes(statuses(before), [], NODE).create}
    for each in (it for it in stored.values() if it["status"]["uuid"] in cordoned):
        each["spec"] = {"cordons": {ADMINISTRATOR: {"reason": each["status"]["uuid"]}}}
    for _ in range(len(before) + 2):
        present = [it | {"metadata": it["metadata"] | {"resourceVersion": "1"}} for it in stored.values()]
        specs = {each["status"]["uuid"]: spec_of(each) for each in present}
        published = [DeviceStatus.model_validate(each["status"]) for each in present]
        wanted = with_unseen(statuses(after), published, specs, UnseenGpus("first", (), (), (), {}))
        writes = plan_device_writes(wanted, present, NODE)
        stored |= {each["metadata"]["name"]: each for each in (*writes.create, *writes.update)}
        stored = {name: each for name, each in stored.items() if name not in writes.delete}
    assert not len(writes)
    cordons = ((each["status"]["uuid"], spec_of(each).cordons) for each in stored.values())
    return {uuid: each[ADMINISTRATOR].reason for uuid, each in cordons if each}


def test_whatever_names_a_reboot_gives_each_gpu_keeps_its_own_cordon():
    chance = random.Random(0)
    for _ in range(200):
        cordoned = chance.sample("ABCDE", chance.randrange(4))
        assert cordoned_after("ABCDE", cordoned, chance.sample("ABCDE", 5)) == {each: each for each in cordoned}


@pytest.mark.parametrize(("after", "expected"), [("BC", {"A": "A"}), ("XBC", {"X": "A"})])
def test_a_gpu_that_has_gone_keeps_its_cordon_until_another_takes_its_place(after, expected):
    assert cordoned_after("ABC", "A", after) == expected


@pytest.mark.parametrize(
    ("unseen", "state", "remedy"),
    [
        (UnseenGpus("first", {0}, (), (), {}), UNHEALTHY, None),
        (UnseenGpus("second", {0}, (), (), {}), UNHEALTHY, None),
        (UnseenGpus("first", {0}, {0}, (), {}), UNHEALTHY, REBOOT),
        (UnseenGpus("second", {0}, {0}, (), {}), UNHEALTHY, REPLACE),
        (UnseenGpus("first", {0}, {0}, {"A"}, {}), DETACHED, None),
    ],
)
def test_only_a_long_silence_asks_for_a_remedy(unseen, state, remedy):
    (found,) = with_unseen([], statuses("A"), {}, unseen)
    assert (found.state, found.faults and found.faults[0].remedy) == (state, remedy)


def test_only_remediation_asks_for_a_reboot_and_only_in_the_boot_of_the_fault():
    lost = [out_of_service(statuses("A")[0], UNHEALTHY, "it is lost", REBOOT)]
    asking = {REMEDIATION: Cordon(reboot=True, boot_id="first")}

    def why(cordons, boot_id="first"):
        return why_reboot(lost, {"A": DeviceSpec(cordons=cordons)}, boot_id)

    assert why(asking) == "it is lost"
    assert [why({}), why(asking, "second"), why(asking | {ADMINISTRATOR: Cordon()})] == [None] * 3
