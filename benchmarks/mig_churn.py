"""How much demand for MIG partitions a node admits under churn, by the order of the slices that the plugin plans.

Claims come at random and last a random time. One that fits nowhere is dropped. REORDERED is a pool with
`placement: LeastFragmentation`, and DEFRAG adds the search of `kubectl gpu defrag` for each claim that does not fit.
REPACKED is an ideal, which moves every partition at no cost.
"""

import argparse
import heapq
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import count
from statistics import fmean

from dra_driver.model.hardware.gpu import slot_in_name
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.eviction.obstacles import EvictionRules
from dra_driver.planning.scheduling.eviction.search import EvictionPlan, Goal, Search
from dra_driver.planning.scheduling.scoring.partition_order import Position, least_blocking_first
from dra_driver.planning.scheduling.snapshot import Snapshot, SnapshotCache
from dra_driver.views.text import table
from tests.support import gpus, manifests
from tests.support.snapshots import CLASSES, MadeUpCluster, parsed

PROFILES = ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb")
MIXES = {"even": (1, 1, 1, 1, 1, 1), "small": (6, 5, 4, 2, 2, 1), "large": (1, 2, 2, 4, 5, 6)}
SIZES = {each.name: each.slots[0].size for each in gpus.states("h100")[0].gpu.profiles}
SEEDS = range(42, 52)


@cache
def offered(size, placement):
    """For each profile, the names of its positions, in the order of the slices."""
    names = {profile: {} for profile in SIZES}
    for name, device in gpus.devices(gpus.slices(f"h100:{size}", modes=["MIG"], mig={"placement": placement})).items():
        profile = device["attributes"]["profile"]["string"]
        names[profile][Position(name.partition("-mig")[0], (1 << SIZES[profile]) - 1 << slot_in_name(name)[1])] = name
    return names


class FixedOrder:
    def __init__(self, size, placement="Compact"):
        self.names = offered(size, placement)
        self.taken = Counter()
        self.running = {}
        """By claim, its profile and its position."""
        self.moves = 0

    def in_order(self, profile):
        return self.names[profile]

    def start(self, claim, profile, held=()):
        """Whether it fits. GPUs that are `held` take no claim."""
        for each in self.in_order(profile):
            if not (self.taken[each.gpu] & each.units or each.gpu in held):
                self.taken[each.gpu] |= each.units
                self.running[claim] = profile, each
                return True
        return False

    def end(self, claim):
        _, position = self.running.pop(claim)
        self.taken[position.gpu] &= ~position.units


class Reordered(FixedOrder):
    def __init__(self, size):
        super().__init__(size)
        every = [position for each in self.names.values() for position in each]
        self._offered = {gpu: tuple(sorted(it.units for it in every if it.gpu == gpu)) for gpu, _ in every}

    def in_order(self, profile):
        return least_blocking_first(list(self.names[profile]), self.taken, self._offered)


class Defragmented(Reordered):
    def __init__(self, size, most_moves):
        super().__init__(size)
        self._most_moves = most_moves
        self._room = 8 * size
        cluster = MadeUpCluster().add_node("node", f"h100:{size}", modes=["MIG"])
        self._snapshot = partial(Snapshot, manifests.DRIVER, cluster.nodes, parsed(cluster.slices), CLASSES)
        self._cache = SnapshotCache()
        self._objects = {}

    def start(self, claim, profile, held=()):
        if super().start(claim, profile, held):
            return True
        has_room = sum(map(int.bit_count, self.taken.values())) + SIZES[profile] <= self._room
        plan = self._plan(profile) if has_room else None
        for pod, _ in plan.evictions if plan else ():
            moved, position = self.running[pod.name]
            self.end(pod.name)
            if not super().start(pod.name, moved, plan.gpus):
                # The scheduler has given an earlier replacement the room that was meant for this one.
                self.taken[position.gpu] |= position.units
                self.running[pod.name] = moved, position
                break
            self.moves += 1
        return super().start(claim, profile)

    def _plan(self, profile):
        self._objects = {each: self._objects.get(each) or self._made(*each) for each in self.running.items()}
        claims, pods, templates = zip(*self._objects.values(), strict=True)
        snapshot = self._snapshot(claims, pods, templates=templates, cache=self._cache)
        goal = Goal(self._made("new", (profile, next(iter(self.names[profile]))))[0].requests)
        attempts = Search(snapshot, EvictionRules({"ReplicaSet"}), self._most_moves).attempts(goal)
        return next((each for each in attempts if isinstance(each, EvictionPlan)), None)

    def _made(self, claim, place):
        profile, position = place
        cluster = MadeUpCluster()
        pod = cluster.add_pod(claim, manifests.request(profile), node="node", device=self.names[profile][position])
        return ResourceClaim.of(cluster.claims[0]), Pod.of(pod), ResourceClaim.of(cluster.templates[0])


@cache
def fit_together(size, profiles):
    """`profiles` has the largest first."""
    node = FixedOrder(size)
    return all(map(node.start, count(), profiles))


class Repacked:
    moves = 0

    def __init__(self, size):
        self._size = size
        self._running = {}

    def start(self, claim, profile):
        fits = fit_together(self._size, tuple(sorted((*self._running.values(), profile), reverse=True)))
        self._running |= {claim: profile} if fits else {}
        return fits

    def end(self, claim):
        del self._running[claim]


def admitted(kind, size, weights, claims, seed):
    """The part of the memory slices asked for, and the moves for each claim. On average, claims just fill the GPUs."""
    node = kind(size)
    chance = random.Random(seed)
    rate = 8 * size / fmean([SIZES[each] for each in PROFILES], weights)
    ends = []
    now = 0
    asked = 0
    got = 0
    for claim in map(str, range(claims)):
        now = now + chance.expovariate(rate)
        (profile,) = chance.choices(PROFILES, weights)
        lasts = chance.expovariate(1)
        while ends and ends[0][0] <= now:
            node.end(heapq.heappop(ends)[1])
        asked += SIZES[profile]
        if node.start(claim, profile):
            got += SIZES[profile]
            heapq.heappush(ends, (now + lasts, claim))
    return got / asked, node.moves / claims


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mig_churn", description=__doc__)
    parser.add_argument("--claims", type=int, default=3000)
    parser.add_argument("--max-moves", type=int, default=2, help="For one claim.")
    options = parser.parse_args()
    defragmented = partial(Defragmented, most_moves=options.max_moves)
    kinds = partial(FixedOrder, placement="FirstFit"), FixedOrder, Reordered, defragmented, Repacked
    rows = []
    with ProcessPoolExecutor() as workers:
        for size in (1, 8):
            for mix, weights in MIXES.items():
                runs = [list(workers.map(partial(admitted, it, size, weights, options.claims), SEEDS)) for it in kinds]
                base, *others = (fmean(part for part, _ in each) for each in runs)
                moves = fmean(each for _, each in runs[kinds.index(defragmented)])
                rows.append([str(size), mix, f"{base:.1%}", *(f"{it / base:.3f} x" for it in others), f"{moves:.2f}"])
    header = ["H100s", "MIX", "FirstFit", "Compact", "REORDERED", "DEFRAG", "REPACKED", "DEFRAG'S MOVES A CLAIM"]
    print(*table(header, rows), sep="\n")


if __name__ == "__main__":
    main()
