"""Printing a view, once or again and again."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dra_driver.cli.kubectl.options import Format
from dra_driver.cli.output import as_text
from dra_driver.model.common.errors import DriverError, printable
from dra_driver.views.text import Style

_CLEAR = "\x1b[H\x1b[2J"


class Picture(NamedTuple):
    data: Callable[[], object]
    lines: Callable[[Style], Iterable[str]]
    if_empty: str | None = None
    """What to say in place of a table with no rows."""


def _is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def show(output: Format, take: Callable[[], Picture], interval: float | None = None) -> None:
    """With `interval` it goes on, and outlasts an API server that is away."""
    _print(output, take(), redraw=bool(interval))
    while interval:
        gc.collect()
        time.sleep(interval)
        try:
            picture = take()
        except DriverError as error:
            print(f"warning: {printable(str(error))}", file=sys.stderr)
            continue
        print({"yaml": "---\n", "json": ""}.get(output, "" if _is_terminal() else "\n"), end="")
        _print(output, picture, redraw=True)


def _print(output: Format, picture: Picture, *, redraw: bool) -> None:
    if output in ("json", "yaml"):
        print(as_text(output, picture.data()), end="", flush=True)
        return
    start = _CLEAR if redraw and _is_terminal() else ""
    if picture.if_empty:
        print(start, end="", flush=True)
        print(picture.if_empty, file=sys.stderr)
    else:
        style = Style(_is_terminal() and not os.environ.get("NO_COLOR"))
        print(start + "\n".join(picture.lines(style)), flush=True)
