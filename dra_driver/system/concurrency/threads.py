"""Threads for brief work. A few are kept between jobs, since starting one takes longer than most jobs do."""

import contextvars
import threading
from collections.abc import Callable
from queue import SimpleQueue

_MOST_SPARE = 12
_spare: list[SimpleQueue[Callable[[], object]]] = []


def run_aside(work: Callable[[], object]) -> None:
    """At once, in an empty context, and on a thread that does not keep the process from ending."""
    try:
        inbox = _spare.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(work)


def _serve(inbox: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        contextvars.Context().run(inbox.get())
        if len(_spare) >= _MOST_SPARE:
            return
        _spare.append(inbox)
