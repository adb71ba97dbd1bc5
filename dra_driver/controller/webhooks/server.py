"""The HTTPS server that the API server calls."""

import asyncio
import re
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from aiohttp import web

from dra_driver.controller.cache.misses import CacheMissError
from dra_driver.controller.webhooks.admission_context import AdmissionContext
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import DriverError, InvalidError, one_line
from dra_driver.model.common.json_text import load_json
from dra_driver.model.common.objects import Object
from dra_driver.planning.webhooks import review
from dra_driver.planning.webhooks.rollback_review import StoredState
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.serving.certificates import Credentials
from dra_driver.system.serving.pages import Address
from dra_driver.system.serving.tls import server_context

_LARGEST_REVIEW = 8 << 20  # an old and a new object, each as large as the API server takes
_MOST_VALUES = 500_000  # each takes far more memory than its text
_UID = re.compile(rb'"request":\s*\{\s*"uid":\s*"([\w-]{1,64})"')
_MAY_REFUSE = ("/translate", "/claims")  # the others fail open
_GRACE_SECONDS = 5
_BODY_SECONDS = 5  # by then the API server has given up


class WebhookServer:
    def __init__(
        self,
        driver: str,
        cluster: AdmissionContext,
        holders: Callable[[], list[str]],
        stored_state: Callable[[], StoredState],
        is_steering: Callable[..., bool],
        make_templates: Callable[[str, Object], None],
    ) -> None:
        """`holders` gives the pods that have GPUs. `make_templates` takes a namespace and a translated pod."""
        self._answers: dict[str, Callable[[review.AdmissionRequest], Object]] = {
            "/validate": lambda asked: review.answer_review(asked, driver, cluster.gates()),
            "/uninstall": partial(review.answer_uninstall_review, holders=holders),
            "/rollback": partial(review.answer_rollback_review, state=stored_state),
            "/steer": partial(review.answer_steering_review, is_steering=is_steering),
            "/gate": partial(review.answer_gate_review, context_in=cluster.of_gate),
            "/allocation": partial(review.answer_allocation_review, context_in=cluster.of_allocation),
            "/translate": partial(review.answer_pod_review, context_in=cluster.of_pod, on_translated=make_templates),
            "/claims": partial(review.answer_claim_review, context_in=cluster.of_claim),
        }
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._context.sni_callback = self._choose_certificate
        self._current: ssl.SSLContext | None = None

    def use(self, credentials: Credentials) -> None:
        """For new connections. If the credentials are no good, the last stay."""
        try:
            self._current = server_context(credentials.certificate + b"\n" + credentials.key)
        except ssl.SSLError as error:
            raise DriverError(f"tls.crt and tls.key are not a certificate and its key in PEM: {error}") from None

    def _choose_certificate(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current or self._context

    @contextmanager
    def serving(self, address: Address) -> Iterator[None]:
        application = web.Application(client_max_size=_LARGEST_REVIEW)
        application.router.add_routes(web.post(path, partial(_respond, it)) for path, it in self._answers.items())
        runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=_GRACE_SECONDS)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, *address, ssl_context=self._context).start())
        supervise("webhook server", lambda _: loop.run_forever(), threading.Event())
        try:
            yield
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()


async def _respond(answer: Callable[[review.AdmissionRequest], Object], request: web.Request) -> web.Response:
    try:
        body = await _body(request)
        if sum(map(body.count, b",[{")) > _MOST_VALUES:
            return _too_large(body, may_refuse=request.path in _MAY_REFUSE)
        asked = decode(review.AdmissionReview, load_json(body)).request
        with suppress(CacheMissError):
            return web.json_response(answer(asked))
        return web.json_response(await asyncio.to_thread(answer, asked))
    except (ValueError, InvalidError) as error:
        raise web.HTTPBadRequest(text=one_line(f"not an AdmissionReview: {error}")) from None
    except DriverError as error:
        # Not a verdict, so the webhook's failurePolicy decides.
        raise web.HTTPServiceUnavailable(text=one_line(str(error))) from None


async def _body(request: web.Request) -> bytes:
    """One that announces too much is refused unread, and aiohttp stops one that does not at the same limit."""
    announced = request.content_length or 0
    if announced > _LARGEST_REVIEW:
        raise web.HTTPRequestEntityTooLarge(_LARGEST_REVIEW, announced)
    try:
        body = await asyncio.wait_for(request.read(), _BODY_SECONDS)
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"the body did not arrive within {_BODY_SECONDS} seconds") from None
    except ConnectionError:
        raise web.HTTPBadRequest(text="the body broke off") from None
    return body


def _too_large(body: bytes, *, may_refuse: bool) -> web.Response:
    """The API server shows the user only a verdict, and that needs the request's UID."""
    why = f"the object has more than {_MOST_VALUES:,} commas and opening brackets as JSON, too many for the GPU driver"
    uid = _UID.search(body, endpos=1024)
    if not (uid and may_refuse):
        raise web.HTTPBadRequest(text=why)
    return web.json_response(review.refusal(uid[1].decode(), f"{why}; move its long lists into a ConfigMap"))
