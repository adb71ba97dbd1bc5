"""The order of MIG partitions in a pool whose placement is LeastFragmentation."""

import random

import pytest

from dra_driver.model.api.device import Tenancy
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.planning.scheduling.scoring.partition_order import with_partitions_in_order
from dra_driver.planning.slices.publishing import plan_writes
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from dra_driver.sandbox.preview import idle_views
from tests.support import gpus
from tests.support.manifests import DRIVER

NODE = {"name": "node", "uid": "uid"}
MODELS = "h100:4"


def statuses(*held):
    """Each of `held` is a GPU's name, and the start and the size of a partition or else nothing."""
    found = []
    for view in idle_views(gpus.states(MODELS), {}, gpus.pools(["MIG"])):
        status = device_status(view, (), OfferedModes(view.policy), NodeFacts("node", DRIVER), {}, None)
        names = dict.fromkeys(("namespace", "claim", "claim_uid", "device", "mode"), "")
        places = (dict(zip(("start", "slices"), rest, strict=False)) for gpu, *rest in held if gpu == status.name)
        tenants = tuple(Tenancy(memory_mib=0, compute_percent=0, **names, **each) for each in places)
        found.append(status.model_copy(update={"tenants": tenants}))
    return found


def in_order(profile, *held, modes=("MIG",)):
    slices = with_partitions_in_order(gpus.slices(MODELS, "1.35.6", modes=list(modes)), statuses(*held))
    names = (name for name in gpus.devices(slices) if f"-mig-{profile}-" in name and "-me-" not in name)
    return [(gpu_name_of(name), int(name[-1])) for name in names]


def test_a_partition_fills_the_gap_beside_another():
    assert in_order("1g10gb", ("gpu-2", 0, 1))[0] == ("gpu-2", 1)


def test_a_burst_fills_one_gpu_before_the_next():
    assert [gpu for gpu, _ in in_order("1g10gb")] == [f"gpu-{n}" for n in range(4) for _ in range(7)]


def test_a_gpu_that_is_held_whole_comes_last():
    assert in_order("3g40gb", ("gpu-0",))[-2:] == [("gpu-0", 4), ("gpu-0", 0)]


@pytest.mark.parametrize("version", ["1.34.3", "1.35.6", "1.36.3"])
def test_only_partitions_of_one_profile_change_places_and_the_generation_stays(version):
    slices = gpus.slices(MODELS, version, modes=["Whole", "MIG"])
    stored = plan_writes(slices, [], NODE).create
    most_writes = 0
    for seed in range(20):
        chance = random.Random(seed)
        held = [(f"gpu-{chance.randrange(4)}", chance.randrange(7), 1) for _ in range(chance.randrange(8))]
        ordered = with_partitions_in_order(slices, statuses(*held))
        for before, after in zip(slices, ordered, strict=True):
            old, new = (each["spec"].get("devices", ()) for each in (before, after))
            assert sorted(map(str, old)) == sorted(map(str, new))
            assert [it["attributes"].get("profile") for it in old] == [it["attributes"].get("profile") for it in new]
        writes = plan_writes(ordered, stored, NODE)
        assert all(each["spec"]["pool"]["generation"] == 1 for each in writes.update)
        most_writes = max(most_writes, len(writes))
    assert most_writes
