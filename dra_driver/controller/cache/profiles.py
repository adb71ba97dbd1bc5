"""The cluster's WorkloadProfiles, with advice in the status of those that ask for it."""

import threading
from contextlib import suppress
from http import HTTPStatus

from dra_driver.controller.cache.history import HistoryStore
from dra_driver.kube.api import OWN_API, PROFILES, Api, ApiError, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.model.api.history import PROFILE_KIND, Subject
from dra_driver.model.api.profile import ProfileResources, ProfileSpec, parse_profile
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.names import API_VERSION
from dra_driver.model.common.objects import Object
from dra_driver.planning.metrics.rightsizing import basis_of, is_near, profile_status, resized
from dra_driver.planning.resizing.cron_rules import at_time
from dra_driver.system.logs import Notices

_INTERVAL_SECONDS = 5


def _trimmed(profile: Object) -> Object:
    metadata = {key: profile["metadata"][key] for key in ("namespace", "name", "resourceVersion")}
    return {"metadata": metadata, "spec": profile["spec"], "status": profile.get("status", {})}


def _recommended(status: Object) -> ProfileResources:
    with suppress(InvalidError):
        return decode(ProfileResources, status.get("recommended", {}))
    return ProfileResources()


class ProfileCache:
    def __init__(self, api: Api, history: HistoryStore) -> None:
        self._api = api
        self._history = history
        self._informer = Informer(api, PROFILES, self._index, trim=_trimmed)
        self._by_key: dict[tuple[str, str], Object] = {}
        self._notices = Notices()

    def for_next_pod(self, namespace: str, name: str) -> ProfileSpec | None:
        """Raises InvalidError. The spec's bounds apply even if the recommendation in the status is old."""
        if not (found := self._by_key.get((namespace, name))):
            return None
        spec = parse_profile(name, found["spec"])
        if found["status"].get("basis") == basis_of(spec):
            spec = resized(spec, _recommended(found["status"]))
        return at_time(spec, self._api.clock.now())

    @property
    def stored(self) -> list[Object]:
        return self._informer.objects

    @property
    def is_current(self) -> bool:
        return self._informer.synced.is_set() and not self._informer.is_stale

    def run(self, stop: threading.Event) -> None:
        self._informer.start()
        while not self._api.clock.wait(stop, _INTERVAL_SECONDS):
            if self._history.is_loaded:
                asking = (it for it in self._informer.objects if it["status"] or "autoScalingConfig" in it["spec"])
                self._notices.say("cannot write a profile's status", tuple(filter(None, map(self._advise, asking))))

    def _index(self) -> None:
        self._by_key = {(it["metadata"]["namespace"], it["metadata"]["name"]): it for it in self._informer.objects}

    def _advise(self, profile: Object) -> str | None:
        """Writes its recommended size into its status. Returns the error, if there is one."""
        namespace = profile["metadata"]["namespace"]
        name = profile["metadata"]["name"]
        stored = profile["status"]
        record = self._history.records.get(Subject(namespace, PROFILE_KIND, name))
        try:
            status = profile_status(parse_profile(name, profile["spec"]), stored, record, self._api.clock.time())
        except InvalidError as error:
            status = stored | {"recommended": {}, "message": str(error)}
        is_same = status | {"recommended": None} == stored | {"recommended": None}
        if is_same and is_near(_recommended(status), _recommended(stored)):
            return None
        # A merge patch would keep the amounts that have lapsed.
        whole = profile | {"apiVersion": API_VERSION, "kind": PROFILE_KIND, "status": status}
        try:
            self._api.request("PUT", f"{namespaced(OWN_API, namespace, 'workloadprofiles', name)}/status", whole)
        except ApiError as error:
            return None if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND) else str(error)
        return None
