"""Tokens for reading live usage: requesting one, and asking the API server what its bearer may get, as kubelet does."""

import hashlib
import json
import threading
from collections.abc import Callable, Hashable
from http import HTTPStatus
from typing import Generic, TypeVar

from dra_driver.kube.api import Api, ApiError, namespaced
from dra_driver.model.api.usage import TOKEN_AUDIENCE
from dra_driver.model.common.errors import one_line
from dra_driver.model.common.objects import Object
from dra_driver.system.clock import Clock
from dra_driver.system.serving.pages import Page

_T = TypeVar("_T")

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_TOKEN_SECONDS = 120
_ACCESS_SECONDS = 300
_MOST_KEPT = 256
_PAUSE_SECONDS = 0.1
_RETRY_SECONDS = 3  # Prometheus waits 10 for a scrape
_LONGEST_TOKEN = 16 << 10
TOKEN_SECONDS = 600  # the least that the API server allows


class _Reviews(Generic[_T]):
    """Caches the reviews that passed. The others run one at a time, so that no caller can flood the API server."""

    def __init__(self, seconds: float, clock: Clock) -> None:
        self._clock = clock
        self._seconds = seconds
        self._passed: dict[Hashable, tuple[float, _T]] = {}
        self._lock = threading.Lock()

    def outcome(self, key: Hashable, review: Callable[[], _T | None]) -> _T | None:
        if found := self._kept(key):
            return found
        with self._lock:
            if found := self._kept(key):
                return found
            if found := review():
                newest = list(self._passed.items())[-_MOST_KEPT:]
                self._passed = {name: it for name, it in newest if name != key}
                self._passed[key] = self._clock.monotonic() + self._seconds, found
            else:
                self._clock.sleep(_PAUSE_SECONDS)
            return found

    def _kept(self, key: Hashable) -> _T | None:
        until, found = self._passed.get(key, (0, None))
        return found if self._clock.monotonic() < until else None


class DelegatingAuthorizer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._users = _Reviews[Object](_TOKEN_SECONDS, api.clock)
        self._rights = _Reviews[bool](_ACCESS_SECONDS, api.clock)

    def refusal(self, token: str | None, path: str) -> Page | None:
        if not token or len(token) > _LONGEST_TOKEN:
            return _page(HTTPStatus.UNAUTHORIZED, "send a Kubernetes token in the header Authorization: Bearer")
        try:
            with self._api.time_limit(_RETRY_SECONDS):
                user = self._users.outcome(hashlib.sha256(token.encode()).digest(), lambda: self._user_of(token))
                if not user:
                    return _page(HTTPStatus.UNAUTHORIZED, "the API server does not know this token, or it has expired")
                if not self._rights.outcome((json.dumps(user), path), lambda: self._may_get(user, path)):
                    remedy = "an administrator can bind it to the chart's ClusterRole that ends in -metrics-reader"
                    return _page(HTTPStatus.FORBIDDEN, f"{user.get('username')} may not get {path}; {remedy}")
        except ApiError as error:
            return _page(HTTPStatus.SERVICE_UNAVAILABLE, f"cannot check the token: {error}")
        return None

    def _user_of(self, token: str) -> Object | None:
        """With no audience, a review is for the API server's own."""
        for audiences in ([TOKEN_AUDIENCE], []):
            review = {"spec": {"token": token, "audiences": audiences}}
            status = self._api.request("POST", _TOKEN_REVIEWS, review)["status"]
            if status.get("authenticated"):
                return dict(status["user"])
        return None

    def _may_get(self, user: Object, path: str) -> bool:
        who = {"user": user.get("username")} | {key: user[key] for key in ("uid", "groups", "extra") if key in user}
        review = {"spec": who | {"nonResourceAttributes": {"verb": "get", "path": path}}}
        return bool(self._api.request("POST", _ACCESS_REVIEWS, review)["status"].get("allowed"))


def _page(status: HTTPStatus, message: str) -> Page:
    return Page(f"{one_line(message)}\n".encode(), status=status)


def request_token(api: Api, namespace: str, account: str) -> str:
    """Raises ApiError. Whoever is shown it can do nothing with it at the API server."""
    wanted = {"spec": {"audiences": [TOKEN_AUDIENCE], "expirationSeconds": TOKEN_SECONDS}}
    made = api.request("POST", namespaced("/api/v1", namespace, "serviceaccounts", account) + "/token", wanted)
    return str(made["status"]["token"])
