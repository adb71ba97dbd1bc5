"""Logging a warning once for a condition that is found again at each poll."""

import structlog

log = structlog.get_logger()


class Notices:
    def __init__(self) -> None:
        self._said: dict[tuple[str, ...], tuple[str, ...]] = {}

    def say(self, event: str, reasons: tuple[str, ...], **about: str) -> None:
        """Logs each reason once for as long as it holds."""
        topic = (event, *about.values())
        for reason in reasons:
            if reason not in self._said.get(topic, ()):
                log.warning(event, **about, reason=reason)
        self._said[topic] = reasons
