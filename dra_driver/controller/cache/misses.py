"""How a webhook that must wait for the API server gets off the event loop."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dra_driver.kube.api import Api

_RETRY_SECONDS = 2  # the API server waits 3 seconds for some webhooks


class CacheMissError(Exception):
    """Only the API server can tell, so the caller must ask again on a thread of its own."""


@contextmanager
def during_admission(api: Api) -> Iterator[None]:
    """For requests to the API server. The event loop may make none, since it serves all other reviews too."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise CacheMissError
    with api.time_limit(_RETRY_SECONDS):
        yield
