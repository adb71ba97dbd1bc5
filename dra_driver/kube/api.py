"""Requests to the API server, as plain JSON: the client's models drop the fields that they do not know."""

import json
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from dra_driver.kube.access import Access
from dra_driver.kube.retries import LONGEST_RETRY_SECONDS, MOST_RETRIES, pause_after
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.json_text import load_json
from dra_driver.model.common.names import API_GROUP, API_VERSION
from dra_driver.model.common.objects import Object
from dra_driver.system.clock import SYSTEM_CLOCK, Clock

NODES = "/api/v1/nodes"
NAMESPACES = "/api/v1/namespaces"
PODS = "/api/v1/pods"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
RESOURCE_API = "/apis/resource.k8s.io/v1"
SLICES = f"{RESOURCE_API}/resourceslices"
CLAIMS = f"{RESOURCE_API}/resourceclaims"
CLAIMS_PAGE = 100  # a tenant can make each claim 640 KiB
CLASSES = f"{RESOURCE_API}/deviceclasses"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
MUTATING_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
OWN_API = f"/apis/{API_VERSION}"
POOLS = f"{OWN_API}/gpupools"
QUOTAS = f"{OWN_API}/gpuquotas"
DEVICES = f"{OWN_API}/gpudevices"
PROFILES = f"{OWN_API}/workloadprofiles"
DEVICE_CRD = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpudevices.{API_GROUP}"

_JSON = "application/json"
_METADATA = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_PROTOBUF = "application/vnd.kubernetes.protobuf"
_PROTOBUF_PREFIX = b"k8s\0"
_TIMEOUT_SECONDS = 10
_WATCH_GRACE_SECONDS = 5
_IDEMPOTENT = ("GET", "PUT", "DELETE")

_deadline = ContextVar("deadline", default=float("inf"))


class ApiError(DriverError):
    def __init__(self, message: str, status: int | None = None) -> None:
        """`status` is None when no answer came."""
        super().__init__(message)
        self.status = status

    @property
    def is_passing(self) -> bool:
        """The server is away or overloaded, and has said nothing about the request itself."""
        return (
            self.status in (None, HTTPStatus.TOO_MANY_REQUESTS)
            or (self.status or 0) >= HTTPStatus.INTERNAL_SERVER_ERROR
        )


@contextmanager
def ignoring(*statuses: HTTPStatus) -> Iterator[None]:
    """Leaves the block if the API server refuses a request with one of these."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def namespaced(api: str, namespace: str, resource: str, name: str = "") -> str:
    return f"{api}/namespaces/{quote(namespace, safe='')}/{resource}/{quote(name, safe='')}".rstrip("/")


def dump_json(value: object) -> bytes:
    """Spelt as the API server spells it, so that others can still patch a claim made from these parameters."""
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()


class Api:
    def __init__(self, kubeconfig: Path | str | None, context: str | None = None, clock: Clock = SYSTEM_CLOCK) -> None:
        """Without a kubeconfig, uses the pod's service account. As text, it may list several files."""
        self.clock = clock
        """Also that of whatever is given this client."""
        try:
            self._access = Access(kubeconfig, context)
        except urllib3.exceptions.LocationValueError as error:
            raise DriverError(f"cannot find the API server: its address is not a URL: {error}") from None
        self.is_on_loopback = self._access.is_on_loopback

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        """No request of this thread is sent again after that long."""
        token = _deadline.set(min(_deadline.get(), self.clock.monotonic() + seconds))
        try:
            yield
        finally:
            _deadline.reset(token)

    def get(self, path: str, **query: str) -> Object:
        return self.request("GET", path, query=query)

    def find(self, path: str) -> Object | None:
        with ignoring(HTTPStatus.NOT_FOUND):
            return self.get(path)
        return None

    def find_in(self, collection: str, name: str) -> Object | None:
        """Needs only the right to list."""
        return next(iter(self.get(collection, fieldSelector=f"metadata.name={name}")["items"]), None)

    def read(self, path: str, headers: dict[str, str], seconds: int) -> bytes:
        return bytes(self._send("GET", path, headers, seconds=seconds).data)

    def request(
        self, method: str, path: str, body: Object | None = None, query: Mapping[str, str] | None = None
    ) -> Object:
        """PATCH is a JSON merge patch."""
        media_type = "application/merge-patch+json" if method == "PATCH" else _JSON
        content = None if body is None else dump_json(body)
        return self._parsed(self._send(method, path, {"Accept": _JSON, "Content-Type": media_type}, content, query))

    def apply(self, path: str, manifest: Object, **query: str) -> Object:
        """Server-side. RBAC sees the name of an object that this creates, as it does not with a POST."""
        headers = {"Accept": _JSON, "Content-Type": "application/apply-patch+yaml"}
        query = {"fieldManager": "gpu-dra-driver", **query}
        content = json.dumps(manifest, ensure_ascii=False).encode(errors="replace")  # YAML has no surrogate pairs
        return self._parsed(self._send("PATCH", path, headers, content, query))

    def server_time(self) -> datetime:
        """The timestamps of objects go by this clock, and a laptop's may be far off."""
        return parsedate_to_datetime(self._send("GET", "/version", {}).headers["Date"])

    def request_protobuf(self, method: str, path: str, body: bytes | None = None) -> bytes:
        """The body and the answer are each a serialised `runtime.Unknown`."""
        content = None if body is None else _PROTOBUF_PREFIX + body
        headers = {"Accept": _PROTOBUF, "Content-Type": _PROTOBUF}
        response = self._send(method, path, headers, content)
        return bytes(response.data).removeprefix(_PROTOBUF_PREFIX)

    def pages(self, path: str, query: Mapping[str, str], size: int, *, metadata_only: bool = False) -> Iterator[Object]:
        """A list, in parts that are all of one version."""
        headers = {"Accept": _METADATA_LIST if metadata_only else _JSON}
        query = {**query, "limit": str(size)}
        while True:
            page = self._parsed(self._send("GET", path, headers, query=query), share_keys=True)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def watch(self, path: str, query: Mapping[str, str], seconds: int, *, metadata_only: bool) -> Iterator[Object]:
        """Ends when the server ends it, after `seconds` at the latest. Raises if it is silent for longer.

        It is open once this returns.
        """
        query = {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        headers = {"Accept": _METADATA if metadata_only else _JSON}
        response = self._send("GET", path, headers, query=query, seconds=seconds + _WATCH_GRACE_SECONDS, stream=True)
        return self._events(path, response)

    def _parsed(self, response: Any, *, share_keys: bool = False) -> Object:
        try:
            result: Object = load_json(response.data, share_keys=share_keys)
        except ValueError:  # such as the page of a proxy
            raise ApiError(f"cannot reach the API server at {self._access.server}: the answer is not JSON") from None
        return result

    def _events(self, path: str, response: Any) -> Iterator[Object]:
        try:
            for event in (load_json(line) for line in response if line.strip()):
                if event["type"] == "ERROR":
                    raise ApiError(
                        f"the watch of {path} failed: {event['object'].get('message')}", event["object"]["code"]
                    )
                yield event
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            self._access.forget_connections()
            raise ApiError(f"the watch of {path} broke: {error}") from None
        finally:
            response.close()
            response.release_conn()

    def _send(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        content: bytes | None = None,
        query: Mapping[str, str] | None = None,
        *,
        seconds: float | None = None,
        stream: bool = False,
    ) -> Any:
        target = f"{path}?{urlencode(query)}" if query else path
        deadline = min(_deadline.get(), self.clock.monotonic() + LONGEST_RETRY_SECONDS)
        retries = 0
        may_reconnect = not stream  # a watch has already waited long, and its caller resumes it
        while True:
            try:
                response = self._access.urlopen(
                    method,
                    target,
                    body=content,
                    headers=headers | {"User-Agent": "gpu-dra-driver"} | self._access.credentials(),
                    timeout=urllib3.Timeout(connect=_TIMEOUT_SECONDS, read=seconds or _TIMEOUT_SECONDS),
                    retries=False,
                    redirect=False,
                    preload_content=not stream,
                )
                if response.status < 300:
                    return response
                body = response.data
            except urllib3.exceptions.HTTPError as error:
                # The idle connections most likely lead to the same dead server.
                self._access.forget_connections()
                is_harmless = method in _IDEMPOTENT or isinstance(error, urllib3.exceptions.ConnectTimeoutError)
                if not (may_reconnect and is_harmless and self.clock.monotonic() < deadline):
                    raise ApiError(f"cannot reach the API server at {self._access.server}: {error}") from None
                may_reconnect = False
                continue
            pause = pause_after(path, response.status, response.headers.get("Retry-After", ""), body)
            time_left = deadline - self.clock.monotonic()
            if pause is None or pause > time_left or retries == MOST_RETRIES:
                raise ApiError(f"the API server refused {method} {path}: {_message(body)}", response.status)
            retries += 1
            # Nodes that were turned away together must not come back together.
            self.clock.sleep(min(pause * random.uniform(1, 1.25), time_left))


def _message(body: bytes) -> str:
    if body.startswith(_PROTOBUF_PREFIX):
        # Only here, so that the commands that speak JSON alone do not load protobuf.
        from dra_driver.kube.protocol.resource_claim_pb2 import Status, Unknown

        return str(Status.FromString(Unknown.FromString(body.removeprefix(_PROTOBUF_PREFIX)).raw).message)
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body.decode(errors="replace").strip()[:200]
