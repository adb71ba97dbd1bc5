"""Simulated GPUs as the planners see them."""

from dataclasses import replace
from functools import cache

from dra_driver.model.api.pool import GpuPool
from dra_driver.model.common.decoding import decode
from dra_driver.model.hardware.gpu import ComputeInstance, GpuInstance
from dra_driver.model.kube.cluster import Features, parse_gates, parse_version
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.slices.offers import offer_for
from dra_driver.planning.slices.resource_slices import resource_slices
from dra_driver.sandbox.models import parse_gpus
from dra_driver.sandbox.preview import discover, idle_views
from tests.support import manifests

MIG_MODELS = ["a100-40", "a100-80", "a30", "h100", "h200", "b200", "rtx-pro-6000"]


@cache
def states(gpus):
    return discover(parse_gpus(gpus), "node")


def layout(version="1.36.3", gates="all"):
    return layout_for(Features(parse_version(version), parse_gates(gates)))


def pools(modes, **spec):
    return [decode(GpuPool, manifests.pool(modes, **spec))] if modes or spec else []


def slices(gpus, version="1.36.3", gates="all", modes=None, **spec):
    found = states(gpus) if isinstance(gpus, str) else gpus
    offers = [offer_for(view, layout(version, gates).abilities) for view in idle_views(found, {}, pools(modes, **spec))]
    return resource_slices(offers, layout(version, gates), driver="gpu.nvidia.com", node="node")


def devices(published):
    """By name, without placeholders."""
    entries = (device for each in published for device in each["spec"].get("devices") or ())
    return {device["name"]: device for device in entries if not device["name"].startswith("placeholder")}


def slot(gpu, profile, start):
    return next(s for p in gpu.profiles if p.name == profile for s in p.slots if s.start == start)


def with_instances(state, *places):
    """`places` are pairs of profile name and start."""
    instances = []
    for number, place in enumerate(places):
        where = slot(state.gpu, *place)
        profile = state.gpu.profile(where)
        compute = ComputeInstance(0, f"MIG-{number}", profile.compute_slices, profile.resources.multiprocessors)
        instances.append(GpuInstance(number, where, (compute,)))
    return replace(state, mig_enabled=True, mig_pending=True, instances=tuple(instances))
