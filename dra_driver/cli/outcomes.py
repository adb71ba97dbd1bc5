"""Running a self-test's checks, and printing how they ended."""

import os
import signal
import sys
import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import asdict

import typer

from dra_driver.cli.options import Format
from dra_driver.cli.output import show
from dra_driver.model.common.errors import one_line
from dra_driver.selftest.outcome import Outcome

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _interrupt(*_: object) -> None:
    """Once, since a second signal would end the clean-up. Unlike SIG_IGN, a handler is not passed on to children."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    with suppress(OSError):  # the terminal may be gone
        os.write(2, b"cleaning up\n")
    raise KeyboardInterrupt


def report(output: Format, checks: Generator[Outcome, None, None]) -> None:
    """Exits with 1 if one fails. A signal becomes an exception, so that the checks can clean up."""
    for number in _SIGNALS:
        signal.signal(number, _interrupt)
    began = time.monotonic()
    outcomes = []
    with closing(checks):
        for outcome in checks:
            outcomes.append(outcome)
            print(f"{time.monotonic() - began:4.0f} s  {outcome.status:7}  {outcome.name}", file=sys.stderr)
    rows = ([each.name, each.status, one_line(each.detail)] for each in outcomes)
    show(output, {"checks": list(map(asdict, outcomes))}, ["CHECK", "STATUS", "DETAIL"], rows)
    if any(each.status == "failed" for each in outcomes):
        raise typer.Exit(1)
