"""Packing and unpacking a share's files, by the structs in the limiter's share.h."""

from functools import cache
from pathlib import Path
from typing import Any, get_args

from dra_driver.model.api.share_config import QOS_LEVELS
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.record import ShareBounds, SuspendAction, SuspendRequest
from dra_driver.model.state.tenant import Tenant
from dra_driver.system.native import built_beside, declared

_ACTIONS: tuple[SuspendAction, ...] = get_args(SuspendAction)
"""In the order of `enum share_action`, which begins at 1."""


def built(name: str) -> Path:
    return built_beside(__file__, name)


@cache
def ffi() -> Any:
    return declared(built("share.h").read_text())


@cache
def constant(name: str) -> int:
    return int(getattr(ffi().dlopen(None), name))


@cache
def size_of(struct: str) -> int:
    return int(ffi().sizeof(f"struct {struct}"))


def offset_of(struct: str, *member: str | int) -> int:
    return int(ffi().offsetof(f"struct {struct}", *member))


def unpack(struct: str, data: bytes) -> Any:
    """What is missing reads as zeros, and what is too much is left out."""
    value = ffi().new(f"struct {struct} *")
    ffi().memmove(value, data, min(len(data), size_of(struct)))
    return value


def pack(struct: str, **members: object) -> bytes:
    return bytes(ffi().buffer(ffi().new(f"struct {struct} *", members)))


def pack_limits(tenant: Tenant) -> bytes:
    device = tenant.device.encode()
    limits = ffi().new("struct share_limits *", {"format": constant("SHARE_FORMAT"), "device": device, "heeds_lock": 1})
    set_limits(limits, tenant)
    return bytes(ffi().buffer(limits))


def set_limits(limits: Any, tenant: Tenant) -> None:
    """Sets what follows from the record, a member at a time, so that a process never reads half of one."""
    bounds = tenant.bounds
    request = tenant.request
    limits.qos = QOS_LEVELS.index(bounds.qos)
    limits.memory = min((bounds.memory_mib or 0) * MIB, 2**63)
    limits.context_memory = bounds.context_mib * MIB
    limits.compute_request = bounds.compute_request
    limits.compute_limit = bounds.compute_limit or 0
    limits.yields_compute = bool(bounds.yields_compute)
    limits.under_mps = bool(bounds.under_mps)
    limits.margin = (tenant.margin_mib or 0) * MIB
    limits.request.action = _ACTIONS.index(request.action) + 1 if request else 0
    limits.request.made_at = request.made_at if request else 0


def unpack_limits(name: str, data: bytes) -> Tenant | None:
    """None if they are damaged, or of another format."""
    limits = unpack("share_limits", data)
    whole = len(data) >= constant("SHARE_SHORTEST_LIMITS") and limits.format == constant("SHARE_FORMAT")
    if not whole or limits.qos >= len(QOS_LEVELS) or max(limits.compute_request, limits.compute_limit) > 100:
        return None
    bounds = ShareBounds(
        memory_mib=limits.memory // MIB or None,
        context_mib=limits.context_memory // MIB,
        compute_request=limits.compute_request,
        compute_limit=limits.compute_limit or None,
        qos=QOS_LEVELS[limits.qos],
        yields_compute=True if limits.yields_compute else None,
        under_mps=True if limits.under_mps else None,
    )
    request = None
    if 0 < limits.request.action <= len(_ACTIONS):
        request = SuspendRequest(action=_ACTIONS[limits.request.action - 1], made_at=limits.request.made_at)
    device = ffi().string(limits.device).decode(errors="replace")
    return Tenant(name, device, bounds, limits.margin // MIB or None, request, bool(limits.heeds_lock))
