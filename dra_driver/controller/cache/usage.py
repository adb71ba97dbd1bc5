"""Scraping live usage from every plugin, so that `kubectl gpu` needs one request and etcd sees none of it."""

import asyncio
import ipaddress
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial

import aiohttp

from dra_driver.controller.cache.billing import BillingStore
from dra_driver.controller.cache.history import HistoryStore
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.kube.api import Api
from dra_driver.kube.authorizer import TOKEN_SECONDS, request_token
from dra_driver.model.api.usage import REPORT_BYTES, USAGE_PATH, GpuUsage, Overrun, Reading, Usage
from dra_driver.planning.maintenance.idle_pods import idle_claims
from dra_driver.planning.maintenance.loads import competing_tenants
from dra_driver.planning.maintenance.state import Idle
from dra_driver.planning.status.pool_figures import GpuSummary
from dra_driver.system.logs import Notices
from dra_driver.system.serving.pages import Page

_INTERVAL_SECONDS = 30
_FRESH_SECONDS = 2
_PATIENCE_SECONDS = 0.5
_NODE_SECONDS = 3
_AT_ONCE = 50  # asyncio keeps a buffer of 256 KiB for each TLS connection
_LONGEST_ANSWER = 1 << 20
_ALL_REPORT_BYTES = 2 << 20  # in one scrape


class UsageScraper:
    def __init__(
        self, api: Api, inventory: Inventory, history: HistoryStore, billing: BillingStore, namespace: str, account: str
    ) -> None:
        """It asks with the tokens of that service account."""
        self._new_token = partial(request_token, api, namespace, account)
        self._token = ""
        self._token_due = float("-inf")
        self._clock = api.clock
        self._notices = Notices()
        self._inventory = inventory
        self._history = history
        self._billing = billing
        self.listeners: list[Callable[[], object]] = []
        self._wanted = threading.Event()
        self._renewed = threading.Condition()
        self._addresses: Set[str | None] = frozenset()
        self.scraped_at = float("-inf")
        self._page = _page_of({})
        self.readings: Mapping[str, tuple[int | None, float | None]] = {}
        """Memory in MiB and compute in percent, by UUID."""
        self.overruns: Mapping[str, Set[Overrun]] = {}
        """By UUID."""
        self.competing: Mapping[str, Mapping[str, Reading]] = {}
        """By UUID and claim UID, the tenants of the GPUs on which several compute."""
        self.idle_claims: Set[str] = frozenset()
        """The UIDs of those that were seen to use no compute."""
        self.idle: Mapping[str, Mapping[str, Idle]] = {}
        """By UUID and claim UID."""

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._wanted.clear()
            self._scrape()
            self._clock.wait(stop, _FRESH_SECONDS)
            self._clock.wait(self._wanted, _INTERVAL_SECONDS)

    def _scrape(self) -> None:
        """If it fails, usage is unknown, so that old readings never pass for current."""
        usage = {}
        answers = {}
        try:
            with self._notices.catching("cannot gather usage"):
                # Any pod may have got the address of a plugin that has gone, and must not get the token.
                gpus = self._inventory.served_gpus()
                cursors = self._billing.cursors({gpu.node for gpu in gpus})
                answers = asyncio.run(_ask_plugins(gpus, cursors, self._current_token()))
                usage = {uuid: each for answer in answers.values() for uuid, each in answer.gpus.items()}
                self._history.observe(usage.values())
            if self._inventory.synced and not self._inventory.is_stale:
                devices = self._inventory.devices()
                with_claims = {each.node for each in devices if each.tenant_count}
                self._billing.receive(answers, {each.node for each in devices}, with_claims)
        finally:
            page = _page_of(usage)
            with self._renewed:
                self._page = page
                self.readings = {uuid: (each.memory_mib, each.compute_percent) for uuid, each in usage.items()}
                self.overruns = {uuid: each.overruns for uuid, each in usage.items() if each.overruns}
                competing = ((uuid, competing_tenants(each)) for uuid, each in usage.items())
                self.competing = {uuid: tenants for uuid, tenants in competing if tenants}
                self.idle_claims = _without_compute(usage)
                self.idle = {uuid: idle_claims(each, self.idle.get(uuid, {})) for uuid, each in usage.items()}
                self.scraped_at = self._clock.monotonic()
                self._renewed.notify_all()
        for listener in self.listeners:
            listener()

    def _current_token(self) -> str:
        if self._clock.monotonic() > self._token_due:
            self._token = self._new_token()
            self._token_due = self._clock.monotonic() + TOKEN_SECONDS / 2
        return self._token

    def follow(self, addresses: Set[str | None]) -> None:
        """A plugin that is new is asked soon."""
        if addresses - self._addresses:
            self._wanted.set()
        self._addresses = addresses

    def hurry(self) -> None:
        self._wanted.set()

    def page(self) -> Page:
        """Asks for a new scrape. If that takes long, the last one is served."""
        with self._renewed:
            if self._clock.monotonic() > self.scraped_at + _FRESH_SECONDS:
                self._wanted.set()
                self._renewed.wait(_PATIENCE_SECONDS)
            return self._page


def _without_compute(usage: dict[str, GpuUsage]) -> set[str]:
    readings = [
        (key.partition("/")[0], it.compute_percent) for gpu in usage.values() for key, it in gpu.tenants.items()
    ]
    return {uid for uid, _ in readings} - {uid for uid, percent in readings if percent != 0}


def _page_of(usage: dict[str, GpuUsage]) -> Page:
    own = {"gpus": {"__all__": {"observations"}}}
    text = Usage(gpus=usage).model_dump_json(by_alias=True, exclude_defaults=True, exclude=own)
    return Page(text.encode(), "application/json")


def is_pod_address(address: str) -> bool:
    """A node writes this, so it must be an IP address and a port, and not that of a cloud's metadata service."""
    host, _, port = address.rpartition(":")
    with suppress(ValueError):
        ip = ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
        ip = getattr(ip, "ipv4_mapped", None) or ip
        is_special = ip.is_link_local or ip.is_multicast or ip.is_unspecified or "%" in host
        return not is_special and port.isascii() and port.isdigit() and 1024 <= int(port) <= 65535
    return False


async def _ask_plugins(
    gpus: Sequence[GpuSummary], cursors: Mapping[str, Mapping[str, int]], token: str
) -> dict[str, Usage]:
    """By node, as `cursors` are. A UUID that two nodes report stays unknown, so that neither speaks for the other."""
    uuids = defaultdict(set)
    addresses = {}
    reporters = Counter(gpu.uuid for gpu in gpus)
    for gpu in gpus:
        if gpu.usage_address and is_pod_address(gpu.usage_address):
            addresses[gpu.node] = gpu.usage_address
        if reporters[gpu.uuid] == 1:
            uuids[gpu.node].add(gpu.uuid)
    semaphore = asyncio.Semaphore(_AT_ONCE)
    # A plugin signs its own certificate. The token is good for nothing but reading usage, for a few minutes.
    connector = aiohttp.TCPConnector(limit=0, force_close=True, ssl=False)
    headers = {"Authorization": f"Bearer {token}"}
    timeout = aiohttp.ClientTimeout(total=_NODE_SECONDS)
    async with aiohttp.ClientSession(
        connector=connector, timeout=timeout, headers=headers, auto_decompress=False
    ) as session:

        async def ask(node: str) -> dict[str, Usage]:
            url = f"https://{addresses[node]}{USAGE_PATH}"
            query = {REPORT_BYTES: _ALL_REPORT_BYTES // len(addresses), **cursors[node]}
            with suppress(aiohttp.ClientError, TimeoutError, ValueError):
                async with semaphore, session.get(url, params=query, allow_redirects=False) as answer:
                    if answer.ok and 0 < (answer.content_length or 0) <= _LONGEST_ANSWER:
                        said = Usage.model_validate_json(await answer.read())
                        own = {uuid: each for uuid, each in said.gpus.items() if uuid in uuids[node]}
                        return {node: said.model_copy(update={"gpus": own})}
            return {}

        answers = await asyncio.gather(*map(ask, addresses))
    return {node: each for answer in answers for node, each in answer.items()}
