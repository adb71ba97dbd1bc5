"""How much demand for MIG partitions a node admits under churn, by the order of the slices that the plugin plans.

Claims come at random and last a random time. One that fits nowhere is dropped. Two columns are beyond a fixed order:
BEST PLACE picks the place that blocks least for each claim, and REPACKED moves every partition at no cost.
"""

import argparse
import heapq
import random
from collections import Counter
from functools import cache, partial
from statistics import fmean

from dra_driver.model.api.pool import GpuPool
from dra_driver.model.common.decoding import decode
from dra_driver.model.hardware.gpu import Partition
from dra_driver.model.kube.cluster import OPTIONAL_GATES, Features, parse_version
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.slices.offers import offer_for
from dra_driver.planning.slices.resource_slices import resource_slices
from dra_driver.sandbox.models import parse_gpus
from dra_driver.sandbox.preview import discover, idle_views
from tests.support import manifests

PROFILES = ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb")
MIXES = {"even": (1, 1, 1, 1, 1, 1), "small": (6, 5, 4, 2, 2, 1), "large": (1, 2, 2, 4, 5, 6)}
LAYOUT = layout_for(Features(parse_version("v1.36.3"), frozenset(OPTIONAL_GATES)))


def places_in_order(states, placement):
    """For each profile, pairs of a GPU and its memory slices as bits."""
    pool = decode(GpuPool, manifests.pool(["MIG"], mig={"placement": placement}))
    offers = [offer_for(view, LAYOUT.abilities) for view in idle_views(states, {}, [pool])]
    named = {Partition(it.gpu, slot).name: (it.gpu, slot) for it in offers for slot in it.on_demand}
    places = {profile: [] for profile in PROFILES}
    for each in resource_slices(offers, LAYOUT, driver=manifests.DRIVER, node="node"):
        for gpu, slot in (named[device["name"]] for device in each["spec"].get("devices", ())):
            places.get(gpu.profile(slot).name, []).append((gpu.index, sum(1 << unit for unit in slot.units)))
    return places


def first_fit(places, used, _, profile):
    return next(((gpu, bits) for gpu, bits in places[profile] if not used[gpu] & bits), None)


def best_place(places):
    worth = cache(lambda taken: sum(b.bit_count() for it in places.values() for g, b in it if not (g or taken & b)))

    def choose(used, _, profile):
        free = ((gpu, bits) for gpu, bits in places[profile] if not used[gpu] & bits)
        return min(free, key=lambda it: worth(used[it[0]]) - worth(used[it[0]] | it[1]), default=None)

    return choose


def repacked(places):
    @cache
    def fit(*counts):
        used = Counter()
        for profile, count in reversed(list(zip(PROFILES, counts, strict=True))):
            for _ in range(count):
                if not (place := first_fit(places, used, None, profile)):
                    return False
                used[place[0]] |= place[1]
        return True

    return lambda _, running, profile: fit(*(running[each] + (each == profile) for each in PROFILES)) and (0, 0)


def admitted(choose, sizes, gpus, weights, seed, claims):
    """The part of the memory slices asked for. On average the claims ask for just what the GPUs have."""
    chance = random.Random(seed)
    rate = 8 * gpus / fmean([sizes[each] for each in PROFILES], weights)
    used = Counter()
    running = Counter()
    ends = []
    now = 0
    asked = 0
    got = 0
    for _ in range(claims):
        now = now + chance.expovariate(rate)
        (profile,) = chance.choices(PROFILES, weights)
        lasts = chance.expovariate(1)
        while ends and ends[0][0] <= now:
            _, gpu, bits, ended = heapq.heappop(ends)
            used[gpu] &= ~bits
            running[ended] -= 1
        asked += sizes[profile]
        if place := choose(used, running, profile):
            used[place[0]] |= place[1]
            running[profile] += 1
            got += sizes[profile]
            heapq.heappush(ends, (now + lasts, *place, profile))
    return got / asked


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mig_churn", description=__doc__)
    parser.add_argument("--claims", type=int, default=10_000)
    claims = parser.parse_args().claims
    print("H100s   MIX     FirstFit   Compact   BEST PLACE   REPACKED")
    for gpus in (1, 8):
        states = discover(parse_gpus(f"h100:{gpus}"), "node")
        plain = places_in_order(states, "FirstFit")
        compact = places_in_order(states, "Compact")
        sizes = {profile: places[0][1].bit_count() for profile, places in plain.items()}
        ways = partial(first_fit, plain), partial(first_fit, compact), best_place(compact), repacked(compact)
        for mix, weights in MIXES.items():
            base, *others = (
                fmean(admitted(way, sizes, gpus, weights, seed, claims) for seed in range(42, 52)) for way in ways
            )
            print(f"{gpus:<7} {mix:7} {base:<10.1%}", *(f"{each / base - 1:<+11.1%}" for each in others))


if __name__ == "__main__":
    main()
