"""Running a self-test's checks, and printing how they ended."""

import signal
import sys
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict

import typer

from dra_driver.cli.options import Format
from dra_driver.cli.output import show
from dra_driver.model.errors import one_line
from dra_driver.selftest.outcome import Outcome


def report(output: Format, checks: Generator[Outcome, None, None]) -> None:
    """Exits with 1 if one fails. A signal becomes an exception, so that the checks can clean up."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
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
