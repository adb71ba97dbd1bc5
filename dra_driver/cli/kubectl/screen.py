"""Printing a view, once or again and again."""

import gc
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.console import Console

from dra_driver.cli.kubectl.options import Format
from dra_driver.cli.output import as_text
from dra_driver.model.common.errors import DriverError, printable
from dra_driver.views.text import Style


class Report(NamedTuple):
    data: Callable[[], object]
    lines: Callable[[Style], Iterable[str]]
    if_empty: str | None = None
    """What to say in place of a table with no rows."""


def show(output: Format, take: Callable[[], Report], interval: float | None = None) -> None:
    """With `interval` it repeats until it is interrupted, even while the API server is down."""
    console = Console(force_terminal=sys.stdout.isatty())
    _print(console, output, take(), redraw=bool(interval))
    while interval:
        gc.collect()
        time.sleep(interval)
        try:
            report = take()
        except DriverError as error:
            print(f"warning: {printable(str(error))}", file=sys.stderr)
            continue
        print({"yaml": "---\n", "json": ""}.get(output, "" if console.color_system else "\n"), end="")
        _print(console, output, report, redraw=True)


def _print(console: Console, output: Format, report: Report, *, redraw: bool) -> None:
    if output in ("json", "yaml"):
        print(as_text(output, report.data()), end="", flush=True)
        return

    def style(text: str, name: str) -> str:
        return console.get_style(name).render(text) if console.color_system and not console.no_color else text

    text = report.if_empty or "\n".join(report.lines(style))  # before the screen is cleared, or it would flicker
    if redraw:
        console.clear()
    print(text, file=sys.stderr if report.if_empty else sys.stdout, flush=True)
