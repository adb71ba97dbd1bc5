"""A GPU as a bar: its memory slices under MIG, and otherwise its memory."""

import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dra_driver.model.api.device import DeviceStatus, Tenancy
from dra_driver.model.common.errors import printable
from dra_driver.views.fleet import holder_of
from dra_driver.views.text import Style

_KEYS = string.ascii_lowercase + string.ascii_uppercase + string.digits
_COLOURS = ("cyan", "green", "yellow", "magenta", "blue")
_FEWEST_PARTS = 8


class _Segment(NamedTuple):
    end: float
    """As a part of the bar."""
    tenants: tuple[int, ...]
    """Their numbers. None for a gap."""


def key_of(number: int) -> str:
    return _KEYS[number] if number < len(_KEYS) else "*"


def colour_of(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def bar(gpu: DeviceStatus, width: int, style: Style) -> str:
    """Exactly `width` characters. A tenant whose part is less than one of them is left out."""
    inner = width - 1
    cells = []
    drawn = 0
    for segment in (*_segments(gpu), _Segment(1, ())):
        size = min(inner, round(segment.end * inner)) - drawn
        if size > 0:
            body = _label([(number, gpu.tenants[number]) for number in segment.tenants], size - 1)
            colour = colour_of(segment.tenants[0]) if segment.tenants else "dim"
            cells.append(("|" if drawn else "[") + style(body, colour))
            drawn += size
    return "".join(cells) + "]"


def _label(tenants: Sequence[tuple[int, Tenancy]], size: int) -> str:
    if not tenants:
        return "." * size
    keys = "".join(key_of(number) for number, _ in tenants)
    text = printable(f"{keys} {holder_of(tenants[0][1])}") if len(tenants) == 1 and size > 3 else keys
    return f"{text} ".ljust(size, "=")[:size] if len(text) + 2 < size else text[:size].ljust(size, "=")


def _segments(gpu: DeviceStatus) -> Iterator[_Segment]:
    if gpu.mode == "MIG" and gpu.mig_profiles:
        yield from _slices(gpu)
        return
    # A share that books no memory still takes one of the GPU's places.
    least = 1 / max(len(gpu.tenants), min(gpu.max_tenants, _FEWEST_PARTS))
    whole = gpu.virtual.memory_mib
    parts = [
        1 if it.mode == "Whole" else it.memory_mib / whole if it.memory_mib and whole else least for it in gpu.tenants
    ]
    end = 0.0
    scale = max(1, sum(parts))
    for number, part in enumerate(parts):
        end += part / scale
        yield _Segment(end, (number,))


def _slices(gpu: DeviceStatus) -> Iterator[_Segment]:
    total = max(profile.slices for profile in gpu.mig_profiles)
    by_start = defaultdict(list)
    for number, tenant in enumerate(gpu.tenants):
        by_start[tenant.start or 0].append(number)
    place = 0
    while place < total:
        here = by_start.get(place, [])
        place += max((gpu.tenants[number].slices or total for number in here), default=1)
        yield _Segment(place / total, tuple(here))
