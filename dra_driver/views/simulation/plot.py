"""The course of each policy's runs, as an SVG picture."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import cycle
from math import ceil

from dra_driver.views.simulation.replay import ReplayResult

_COLOURS = ("#0072b2", "#009e73", "#e69f00", "#555555", "#cc79a7", "#d55e00")  # Okabe and Ito's, for the colour-blind
_WIDTH = 380
_HEIGHT = 260
_MARGIN = 55
_TICKS = 5


def plot(courses: Mapping[str, Sequence[ReplayResult]]) -> str:
    width = 2 * (_WIDTH + _MARGIN) + _MARGIN
    height = _HEIGHT + 2 * _MARGIN + 25
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" '
        f'font-size="12" text-anchor="middle"><rect width="{width}" height="{height}" fill="white"/>',
        *_panel("allocation", courses, _MARGIN),
        *_panel("fragmentation", courses, _WIDTH + 2 * _MARGIN),
    ]
    for place, (name, colour) in enumerate(zip(courses, cycle(_COLOURS))):
        x = (place + 0.5) * width / len(courses)
        parts.append(f'<text x="{x:.0f}" y="{height - 12}" fill="{colour}" font-weight="bold">{escape(name)}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _panel(measure: str, courses: Mapping[str, Sequence[ReplayResult]], left: int) -> Iterator[str]:
    """Allocation is shown from half of the load on, since before that all policies place every pod."""
    last = max(each.load for course in courses.values() for each in course)
    first = last / 2 if measure == "allocation" else 0
    lines = [[(it.load, getattr(it, measure)) for it in course if it.load >= first] for course in courses.values()]
    values = [value for line in lines for _, value in line]
    low = min(values) // _TICKS * _TICKS
    high = low + _TICKS * max(1, ceil((max(values) - low) / _TICKS))

    def x(load: float) -> str:
        return f"{left + _WIDTH * (load - first) / (last - first):.0f}"

    def y(value: float) -> str:
        return f"{_MARGIN - 15 + _HEIGHT * (high - value) / (high - low):.0f}"

    middle = x((first + last) / 2)
    bottom = _MARGIN - 15 + _HEIGHT
    yield f'<text x="{middle}" y="22" font-weight="bold">{measure.capitalize()}, in percent of all GPUs</text>'
    yield f'<text x="{middle}" y="{bottom + 38}">What the pods so far asked for, in percent</text>'
    for tick in range(_TICKS + 1):
        load = first + (last - first) * tick / _TICKS
        value = low + (high - low) * tick / _TICKS
        yield f'<path d="M{left} {y(value)}h{_WIDTH}" stroke="#ddd"/>'
        yield f'<text x="{left - 16}" y="{y(value)}" dy="4">{value:g}</text>'
        yield f'<text x="{x(load)}" y="{bottom + 18}">{load:g}</text>'
    for line, colour in zip(lines, cycle(_COLOURS)):
        points = " ".join(f"{x(load)},{y(value)}" for load, value in line)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
