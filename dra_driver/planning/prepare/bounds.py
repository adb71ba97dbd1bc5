"""What each share may use: its booking, raised by its ShareConfig as far as its pool allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dra_driver.model.api.share_config import DEFAULT_QOS, QOS_LEVELS, QosName, ShareConfig
from dra_driver.model.common.errors import InvalidError, Problem
from dra_driver.model.state.record import Booking, ShareBounds
from dra_driver.planning.prepare.allocated import AllocatedDevice


@dataclass(frozen=True)
class ShareTotal:
    """A claim's shares of one device. They add up, since one container may use them all. None: no limit."""

    memory_limit_mib: int | None
    compute_request: int
    compute_limit: int | None
    compute_cap: int | None
    """For where compute cannot be taken back, and so nothing is lent."""
    qos: QosName


def below_request(config: ShareConfig, memory_mib: int, compute: int) -> Iterator[Problem]:
    limits = config.limits
    for name, limit, booked, unit in (
        ("memory", limits.memory, memory_mib, "Mi"),
        ("compute", limits.compute, compute, "%"),
    ):
        if limit and limit < booked:
            message = f"{limit}{unit} is less than the {booked}{unit} that the share books; raise it, or book less"
            yield Problem(f"limits.{name}", message)


def _beyond_pool(config: ShareConfig, share: Booking, device: AllocatedDevice) -> Iterator[Problem]:
    """A limit may go by the memory that a slot publishes. It is then lowered to what the slot has."""
    policy = device.view.policy
    slot = device.share_slot
    memory_mib = slot.published_mib(device.supply) if slot else share.memory_mib
    limits = config.limits
    burst = policy.spec.share.burst
    where = f"GPUPool {policy.pool}" if policy.pool else "a GPU with no GPUPool"
    for name, limit, booked, percent, unit in (
        ("memory", limits.memory, memory_mib, burst.memory, "Mi"),
        ("compute", limits.compute, share.compute, burst.compute, "%"),
    ):
        most = booked * (percent or 0) // 100
        if limit and booked and percent and limit > most:
            yield Problem(
                f"limits.{name}",
                f"{limit}{unit} is more than the {most}{unit} that {where} allows a share of {booked}{unit}; "
                f"lower it, book more, or have an administrator raise the pool's share.burst.{name}",
            )
    if config.qos and QOS_LEVELS.index(config.qos) > QOS_LEVELS.index(burst.max_qos):
        yield Problem("qos", f"{where} allows at most {burst.max_qos}, by its share.burst.maxQos")


def check_limits(device: AllocatedDevice) -> None:
    """Raises InvalidError."""
    chosen = device.share_config
    share = device.share
    if chosen and share:
        problems = [
            *below_request(chosen.config, min(share.memory_mib, device.supply.usable_mib), share.compute),
            *_beyond_pool(chosen.config, share, device),
        ]
        if problems:
            raise InvalidError(problems).under(chosen.path)


def _sum(amounts: Sequence[int], most: int) -> int | None:
    """A share that books nothing has no limit, and so neither has any sum with it."""
    return min(sum(amounts), most or sum(amounts)) or None if all(amounts) else None


def total_of(on_one_device: Sequence[AllocatedDevice]) -> ShareTotal:
    memory = []
    requests = []
    limits = []
    levels = []
    for device in on_one_device:
        if share := device.share:
            config = device.share_config.config if device.share_config else None
            limit = (config and config.limits.memory) or share.memory_mib
            memory.append(min(limit, share.memory_mib * device.view.policy.spec.share.burst.memory // 100 or limit))
            requests.append(share.compute)
            limits.append((config and config.limits.compute) or share.compute)
            levels.append((config and config.qos) or DEFAULT_QOS)
    first = on_one_device[0]
    highest = max(levels, key=QOS_LEVELS.index, default=DEFAULT_QOS)
    return ShareTotal(
        memory_limit_mib=_sum(memory, first.supply.usable_mib),
        compute_request=min(sum(requests), 100),
        compute_limit=_sum(limits, 100),
        compute_cap=_sum([request or limit for request, limit in zip(requests, limits, strict=True)], 100),
        qos=min(highest, first.view.policy.spec.share.burst.max_qos, key=QOS_LEVELS.index),
    )


def qos_without_bounds(on_one_device: Sequence[AllocatedDevice]) -> QosName | None:
    """None if it is no share, has bounds, or has the default."""
    first = on_one_device[0]
    qos = total_of(on_one_device).qos if first.share and not first.view.policy.spec.share.hard_limits else None
    return None if qos == DEFAULT_QOS else qos


def bounds_of(on_one_device: Sequence[AllocatedDevice], *, under_mps: bool, context_mib: int) -> ShareBounds | None:
    """None if its containers get no limiter."""
    settings = on_one_device[0].view.policy.spec.share
    if not (on_one_device[0].share and settings.hard_limits):
        return None
    total = total_of(on_one_device)
    return ShareBounds(
        memory_mib=total.memory_limit_mib if "memory" in settings.hard_limits else None,
        context_mib=context_mib,
        compute_request=total.compute_request,
        compute_limit=(total.compute_limit or 100) if "compute" in settings.hard_limits and not under_mps else None,
        qos=total.qos,
        yields_compute=True if settings.yields_compute else None,
        under_mps=True if settings.yields_compute and under_mps else None,
    )
