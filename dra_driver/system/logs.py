"""The log of each long-running command."""

import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TextIO

import structlog
from structlog.typing import EventDict, ExcInfo, Processor

from dra_driver.model.common.errors import DriverError, printable

LogFormat = Literal["auto", "json", "console"]

log = structlog.get_logger()


def configure_logging(log_format: LogFormat = "auto", *, verbose: bool = False) -> None:
    """`auto` is readable on a terminal and JSON anywhere else. Either way a value cannot start a line of its own.

    That holds for libraries' warnings and for a thread's last exception too.
    """
    renderers: list[Processor]
    if log_format == "console" or (log_format == "auto" and sys.stderr.isatty()):
        console = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=_indented_traceback)
        renderers = [_escape, console]
    else:
        renderers = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        *renderers,
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG if verbose else logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    formatter = structlog.stdlib.ProcessorFormatter
    handler.setFormatter(formatter(processors=[formatter.remove_processors_meta, *processors]))
    logging.basicConfig(handlers=[handler], force=True)
    threading.excepthook = lambda ended: log.error("a thread ended", exc_info=ended.exc_value)


def _escape(_logger: object, _method: str, entry: EventDict) -> EventDict:
    return {key: printable(value) if isinstance(value, str) else value for key, value in entry.items()}


def _indented_traceback(output: TextIO, exception: ExcInfo) -> None:
    """An exception's message may hold anything, so no line of it starts where an entry does."""
    for line in "".join(traceback.format_exception(*exception)).splitlines():
        output.write(f"\n  | {printable(line)}")


class Notices:
    """Warnings about conditions that are found again at each poll."""

    def __init__(self) -> None:
        self._said: dict[tuple[str, ...], tuple[str, ...]] = {}

    def say(self, event: str, reasons: tuple[str, ...], **about: str) -> None:
        """Logs each reason once for as long as it holds."""
        topic = (event, *about.values())
        for reason in reasons:
            if reason not in self._said.get(topic, ()):
                log.warning(event, **about, reason=reason)
        self._said[topic] = reasons

    @contextmanager
    def catching(self, event: str, **about: str) -> Iterator[None]:
        """A DriverError ends the block, and is the reason."""
        try:
            yield
        except DriverError as error:
            self.say(event, (str(error),), **about)
        else:
            self._said.pop((event, *about.values()), None)


def silence_logging() -> None:
    """For a command that tells its user what happens in words of its own."""
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
