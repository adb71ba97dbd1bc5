"""Figures and tables for people."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

from dra_driver.model.api.usage import Sum
from dra_driver.model.common.errors import printable

WIDTH = 80
_WIDEST_COLUMN = 80
UNKNOWN = "unknown"
PARTIAL = "+ means at least that much: the rest is unknown."

Style = Callable[[str, str], str]
"""Gives a text one of rich's styles, by its name. Colour never says anything that the words do not."""


def _figure(spell: Callable[[float], str]) -> Callable[[float | Sum | None], str]:
    """Lets `spell` take an amount that is unknown, or known only in part."""

    def spelt(amount: float | Sum | None) -> str:
        known, is_partial = amount if isinstance(amount, Sum) else (amount, False)
        return UNKNOWN if known is None else spell(known) + "+" * is_partial

    return spelt


@_figure
def memory(mib: float) -> str:
    amount = mib
    units = ["Pi", "Ti", "Gi", "Mi"]
    while amount >= 999.5 and len(units) > 1:
        amount /= 1024
        units.pop()
    digits = f"{amount:.{int(amount < 99.95 and units[-1] != 'Mi')}f}".removesuffix(".0")
    return f"{digits}{units[-1] if amount else ''}"


@_figure
def number(amount: float) -> str:
    return f"{amount:.0f}" if amount < 99_999.5 else f"{amount / 1e3:.0f}k" if amount < 1e7 else f"{amount / 1e6:.0f}M"


percent = _figure("{:.0f}%".format)
gpus = _figure("{:,.2f}".format)
dollars = _figure(lambda amount: f"{'-' * (round(amount, 2) < 0)}${abs(amount):,.2f}")


def age(since: str | None, now: datetime) -> str:
    return duration(max(0, (now - datetime.fromisoformat(since)).total_seconds())) if since else UNKNOWN


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def wrapped(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Names are never broken, so that they can be copied."""
    rest = " " * len(first) if rest is None else rest
    return textwrap.TextWrapper(WIDTH, first, rest, break_long_words=False, break_on_hyphens=False).wrap(
        printable(text)
    )


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Like kubectl's, and never wrapped or cut, so that it can be piped. A very long cell widens only its own row."""
    lines = [headers, *([printable(str(cell)) or "-" for cell in row] for row in rows)]
    widths = [max(len(it) for it in column if len(it) <= _WIDEST_COLUMN) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "   ".join(map(str.ljust, line, widths)).rstrip()
