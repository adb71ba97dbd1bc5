"""The HTTPS server that the API server calls."""

import asyncio
import json
import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from dra_driver.controller.certificates import Credentials
from dra_driver.model.errors import DriverError, InvalidError
from dra_driver.planning.review import answer_review
from dra_driver.system.probes import Address

_LARGEST_REVIEW = 8 << 20  # an old and a new object, each as large as the API server takes
_GRACE_SECONDS = 5


class Webhook:
    def __init__(self, driver: str) -> None:
        self._driver = driver
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._context.sni_callback = self._choose_certificate
        self._current: ssl.SSLContext | None = None

    def use(self, credentials: Credentials) -> None:
        """For new connections. If the credentials are no good, the last stay."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # OpenSSL reads only files, and the key should touch no disk.
        with open(os.memfd_create("credentials"), "wb", buffering=0) as file:
            file.write(credentials.certificate + b"\n" + credentials.key)
            try:
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
            except ssl.SSLError as error:
                raise DriverError(f"tls.crt and tls.key are not a certificate and its key in PEM: {error}") from None
        self._current = context

    def _choose_certificate(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current or self._context

    @contextmanager
    def serving(self, address: Address) -> Iterator[None]:
        application = web.Application(client_max_size=_LARGEST_REVIEW)
        application.router.add_post("/validate", self._validate)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=_GRACE_SECONDS)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, *address, ssl_context=self._context).start())
        threading.Thread(target=loop.run_forever, name="webhook", daemon=True).start()
        try:
            yield
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()

    async def _validate(self, request: web.Request) -> web.Response:
        try:
            return web.json_response(answer_review(json.loads(await request.read()), self._driver))
        except (ValueError, RecursionError, InvalidError) as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
