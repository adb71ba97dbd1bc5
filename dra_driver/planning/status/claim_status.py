"""A claim's `status.devices`: what was set up for it."""

from collections.abc import Mapping
from typing import NamedTuple

from dra_driver.model.common.names import API_VERSION
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.model.kube.claim import parse_claim
from dra_driver.model.state.record import PreparedDevice
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.steps import time_slice_for
from dra_driver.planning.status.tenancies import strategy_of


class ClaimSetup(NamedTuple):
    namespace: str
    name: str
    by_label: dict[str, Object]


def setups(view: GpuView) -> dict[str, dict[str, Object]]:
    """By claim UID and label, for the claims whose devices are there."""
    found: dict[str, dict[str, Object]] = {}
    for uid, use in view.record.uses(released=False):
        setup = None if view.record.claims[uid].is_provisional else _setup(view, use)
        if setup:
            found.setdefault(uid, {})[use.label] = setup
    return found


def _present(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value is not None and value != {}}


def _limits(memory_mib: int | None, percent: int | None) -> Object:
    return _present({"memory": memory_mib and format_bytes(memory_mib * MIB), "computePercent": percent})


def _setup(view: GpuView, use: PreparedDevice) -> Object | None:
    identity: Object = {"uuid": view.gpu.uuid}
    if use.ref.slot:
        instance = view.state.instance_at(use.ref.slot)
        uuids = [each.uuid for each in instance.computes if use.ref.compute_id in (None, each.id)] if instance else []
        if not uuids:
            return None
        identity = {"uuid": uuids[0], "parentUUID": view.gpu.uuid, "profile": view.gpu.profile(use.ref.slot).name}
    mps = None
    if use.daemon and use.client_limits:
        mps = {"daemon": "pool", **_limits(use.client_limits.memory_mib, use.client_limits.thread_percentage)}
    elif daemon := use.daemon:
        memory = daemon.memory_limits_mib[daemon.devices.index(use.ref)]
        mps = {"daemon": "own", **_limits(memory, daemon.thread_percentage)}
    time_slice = None if use.time_slice is None else time_slice_for(view.record)
    return _present(
        {
            "apiVersion": API_VERSION,
            "kind": "DeviceSetup",
            "mode": "Share" if use.is_share else "MIG" if use.ref.slot else "Whole",
            **identity,
            "strategy": strategy_of(use),
            "timeSlice": None if time_slice is None else time_slice.label,
            "limits": use.bounds and _limits(use.bounds.memory_mib, use.bounds.compute_limit),
            "qos": use.bounds and use.bounds.qos,
            "mps": mps,
        }
    )


def device_entries(
    claim: Object, driver: str, pools: tuple[str, str], by_label: Mapping[str, Object], now: str
) -> list[Object]:
    """The whole list, in which only the entries of this driver and node change."""
    present = claim.get("status", {}).get("devices", [])
    entries = [each for each in present if each["driver"] != driver or each["pool"] not in pools]
    since = {(each["device"], each.get("shareID")): each for each in present if each not in entries}
    for result in parse_claim(claim, driver).results if "allocation" in claim.get("status", {}) else ():
        if result.pool in pools and result.label in by_label:
            ready = {"type": "Ready", "status": "True", "reason": "Prepared", "message": "", "lastTransitionTime": now}
            key = {"driver": driver, "pool": result.pool, "device": result.device, "shareID": result.share_id}
            conditions = since.get((result.device, result.share_id), {}).get("conditions") or [ready]
            entries.append(_present(key) | {"conditions": conditions, "data": by_label[result.label]})
    return entries
