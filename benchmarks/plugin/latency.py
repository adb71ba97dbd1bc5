"""How long prepares take, in milliseconds. These need only a plugin's socket and its cluster."""

import time
from functools import partial
from statistics import median

import grpc

from benchmarks.plugin.subject import RefusedError
from tests.support import manifests

PACE_SECONDS = 0.3
SETTLE_SECONDS = 2  # for the work that follows a change, which is not what is measured next


def _in_turn(subject, claims, floor, pause):
    """The floor's turns lie between the prepares, so that both meet the same noise."""
    own = []
    floors = []
    for claim in claims:
        time.sleep(pause)
        floors.append(floor.seconds())
        time.sleep(pause)
        own.append(subject.prepare(claim))
        subject.unprepare(claim)
    return {"ms": 1000 * median(own), "floorMs": 1000 * median(floors)}


def one_by_one(subject, floor, count, pause=0, **kind):
    with subject.claims(map(subject.gpu, range(count)), **kind) as claims:
        return _in_turn(subject, claims, floor, pause)


def beside(subject, floor, count, held, settle):
    """A share, while the GPUs have `held` others between them."""
    with subject.claims(map(subject.gpu, range(held)), share=True) as others:
        for claim in others:
            subject.prepare(claim)
        time.sleep(settle * (1 + held / 100))
        return one_by_one(subject, floor, count, share=True)


def at_once(subject, devices, runs, settle, **kind):
    seconds = []
    for _ in range(runs):
        with subject.claims(devices, **kind) as claims:
            time.sleep(settle)
            seconds.append(subject.prepare(*claims))
    return {"ms": 1000 * median(seconds)}


def back_to_back(subject, floor, count, settle):
    time.sleep(settle)
    get = median(floor.seconds_of_a_get() for _ in range(count))
    return {"floorApartMs": 1000 * floor.seconds_apart(count), "getMs": 1000 * get} | one_by_one(subject, floor, count)


def _rows(subject, floor, scale, loads):
    """`scale` is 1 for a full run."""
    few = max(2, round(30 * scale))
    many = max(2, round(200 * scale))
    settle = SETTLE_SECONDS * scale
    one_by_one(subject, floor, len(subject.gpus))  # to warm up
    yield "paced", partial(one_by_one, subject, floor, few, PACE_SECONDS)
    yield "backToBack", partial(back_to_back, subject, floor, many, settle)
    yield "timeSlice", partial(one_by_one, subject, floor, few, config=manifests.time_slicing("Long"))
    if subject.has_shares:
        for held in loads:
            yield f"held{held}", partial(beside, subject, floor, many, round(held * scale), settle)
        devices = [subject.gpu(number) for number in range(64)]
        yield "concurrent", partial(at_once, subject, devices, max(1, round(5 * scale)), settle, share=True)
    # Last, since a peer that fails at it may not recover.
    yield "mps", partial(one_by_one, subject, floor, few, config=manifests.mps(threads=50, limit="4Gi"))


def measure(subject, floor, scale):
    return {key: row() for key, row in _rows(subject, floor, scale, (0, 60, 384))}


def measure_peer(subject, floor, scale):
    """It may lack a feature, or need a kubelet for one. Such a row has the reason in place of a time."""
    results = {}
    for key, row in _rows(subject, floor, scale, (0, 60)):  # one that slows as it fills would take long to reach 384
        try:
            results[key] = row()
        except (RefusedError, grpc.RpcError) as error:
            results[key] = {"refused": str(error)}
    return results
