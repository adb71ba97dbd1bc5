"""The scheduler's view of a GPU against its node's."""

import random
from collections import Counter

import pytest

from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.quantity import MIB
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.request import ExactRequest
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.capacity import consumption, most
from dra_driver.planning.scheduling.snapshot import Snapshot
from tests.support import gpus
from tests.support.admission import admitted, idle_view, result
from tests.support.manifests import DRIVER
from tests.support.snapshots import parsed

POOLS = {
    "shares": ("l4", "all", {"modes": ["Whole", "Share"], "share": {"maxTenants": 4}}),
    "oversold": ("l4", "all", {"modes": ["Share"], "share": {"oversubscription": {"memory": 150, "compute": 200}}}),
    "slots": ("l4", "DRAPartitionableDevices", {"modes": ["Whole", "Share"], "share": {"slots": 3}}),
    "partitions": ("a30+mig", "all", {"modes": ["MIG"]}),
    "every mode": ("h100", "all", {"modes": ["Whole", "Share", "MIG"]}),
}


def random_request(chance, device):
    if not device.is_shared or chance.random() < 0.3:
        return ExactRequest("any")
    memory = chance.randint(1024, most(device, "memory") // MIB * 2 // 3) * MIB
    return ExactRequest("any", capacity=(("memory", memory), ("compute", chance.choice([0, 10, 60]))))


@pytest.mark.parametrize(("model", "gates", "pool"), POOLS.values(), ids=POOLS)
def test_the_allocator_finds_room_on_a_device_exactly_where_prepare_does(model, gates, pool):
    slices = parsed(gpus.slices(model, gates=gates, **pool))
    verdicts = Counter()
    for seed in range(30):
        chance = random.Random(seed)
        view = idle_view(model, **pool)
        claims = []
        for uid in map(str, range(10)):
            snapshot = Snapshot(DRIVER, [{"metadata": {"name": "node"}}], slices, claims=claims)
            node = snapshot.nodes["node"]
            # Those in use come up more often, so that their last room is tried.
            device = chance.choice([*node.pool.devices.values(), *[*node.allocated.consumed] * 9])
            request = random_request(chance, device)
            consumed = consumption(device, request)
            chosen = result(device.name, **({"shareID": uid, "consumedCapacity": consumed} if consumed else {}))
            fits = Allocator(snapshot).fits_on(node, request, device)
            try:
                view = admitted(view, uid, [chosen])
                claims = [*claims, ResourceClaim(uid, "team", uid, results=(chosen,))]
                refusal = None
            except DriverError as error:
                refusal = error
            assert fits == (not refusal), (seed, chosen, refusal)
            verdicts[fits] += 1
    assert min(verdicts[True], verdicts[False]) > 40
