"""Making the templates that translated pods name. Kubernetes makes the claims, and removes them with their pods."""

import threading
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from dra_driver.controller.cache.misses import during_admission
from dra_driver.kube.api import NAMESPACES, PODS, RESOURCE_API, Api, ApiError, ignoring, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.informer import Informer
from dra_driver.model.common.names import TRANSLATE_LABEL, TRANSLATED_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.translation.mutation import is_template_name, templates_of
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import Notices, log

_KIND = "resourceclaimtemplates"
_PAUSE_SECONDS = (0.5, 30)
_AHEAD_SECONDS = 15  # for the rest of a pod's admission
_MOST_AHEAD = 256  # in that time, since any pod can call the webhook


class _Name(NamedTuple):
    namespace: str
    name: str


class _Template(NamedTuple):
    name: _Name
    uid: str
    has_owner: bool


class _WaitingPod(NamedTuple):
    pod: Pod
    templates: dict[str, Object]
    """Their claims' specs, by name."""


def _name_of(manifest: Object) -> _Name:
    return _Name(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])


def _template_of(manifest: Object) -> _Template:
    return _Template(_name_of(manifest), manifest["metadata"]["uid"], bool(manifest["metadata"].get("ownerReferences")))


def _if_waiting(manifest: Object) -> _WaitingPod | None:
    pod = Pod.of(manifest)
    return None if pod.is_terminating or pod.has_ended else _WaitingPod(pod, templates_of(manifest))


class TemplateReconciler:
    """One that is made ahead of its pod has no owner, and is deleted a while after a pod last waited for it.

    One that a waiting pod lacks belongs to that pod, and is made again if the pod goes while others still wait.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._wake = threading.Event()
        wake = self._wake.set
        self._pods = Informer(api, PODS, wake, labels=TRANSLATED_LABEL, fields="spec.nodeName=", trim=_if_waiting)
        self._templates = Informer(
            api, f"{RESOURCE_API}/{_KIND}", self._index, labels=TRANSLATED_LABEL, metadata_only=True, trim=_template_of
        )
        # Elsewhere the webhook has not seen the pod, and its annotations could say anything.
        self._namespaces = Informer(
            api, NAMESPACES, wake, labels=f"{TRANSLATE_LABEL}=true", metadata_only=True, trim=_name_of
        )
        self._backoffs: dict[_Name, Backoff] = {}
        """One for each template, so that one namespace's quota holds up no other."""
        self._warned: set[str] = set()
        self._present: set[_Name] = set()
        self._expiries: dict[_Name, float] = {}
        """Of those that have no owner."""
        self._needed: set[_Name] = set()
        """By the pods that waited at the last pass."""
        self._made_ahead = deque[float](maxlen=_MOST_AHEAD)
        """When the latest were."""
        self._notices = Notices()

    def make_ahead(self, namespace: str, pod: Object) -> None:
        """During admission. Kubernetes warns of a pod whose template it does not find at once."""
        now = self._api.clock.monotonic()
        for name, spec in templates_of(pod).items():
            key = _Name(namespace, name)
            if key in self._present:
                self._expiries[key] = now + _AHEAD_SECONDS
            elif len(self._made_ahead) < _MOST_AHEAD or self._made_ahead[0] + _AHEAD_SECONDS < now:
                with during_admission(self._api), suppress(ApiError):  # it is tried again once the pod waits
                    self._made_ahead.append(now)
                    self._create(key, spec, [])

    def run(self, stop: threading.Event) -> None:
        informers = (self._pods, self._templates, self._namespaces)
        for informer in informers:
            informer.start()
        while not stop.is_set():
            self._wake.clear()
            pauses = []
            if all(informer.synced.is_set() for informer in informers):
                self._make_missing()
                pauses = [*self._delete_unused(), *(each.remaining for each in self._backoffs.values())]
            self._api.clock.wait(self._wake, min(pauses, default=None))

    def _index(self) -> None:
        self._present = {each.name for each in self._templates.objects}
        self._wake.set()

    def _delete_unused(self) -> list[float]:
        """Gives the seconds until each of the others may be due."""
        now = self._api.clock.monotonic()
        needed = {_Name(each.pod.namespace, name) for each in self._pods.objects for name in each.templates}
        unowned = [it for it in self._templates.objects if not it.has_owner and is_template_name(it.name.name)]
        self._expiries = {each.name: self._expiries.get(each.name, now + _AHEAD_SECONDS) for each in unowned}
        # Every replica sees the pods, so none deletes a template that another's webhook has just counted on.
        self._expiries |= dict.fromkeys(self._needed & self._expiries.keys(), now + _AHEAD_SECONDS)
        self._needed = needed
        unused = [each for each in unowned if each.name not in needed]
        for template in (each for each in unused if self._expiries[each.name] <= now):
            self._expiries[template.name] = now + _AHEAD_SECONDS
            path = namespaced(RESOURCE_API, template.name.namespace, _KIND, template.name.name)
            with (
                self._notices.catching("cannot delete a template"),
                ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT),
            ):
                if not self._pods.is_stale:
                    self._api.request("DELETE", path, {"preconditions": {"uid": template.uid}})
        return [self._expiries[each.name] - now for each in unused]

    def _make_missing(self) -> None:
        namespaces = {each.name for each in self._namespaces.objects}
        present = self._present
        waiting = [each for each in self._pods.objects if each.pod.namespace in namespaces]
        wanted = {_Name(each.pod.namespace, name): each for each in waiting for name in each.templates}
        self._warned &= {each.pod.uid for each in waiting}
        self._backoffs = {
            key: self._backoffs.get(key) or Backoff(*_PAUSE_SECONDS, self._api.clock) for key in wanted.keys() - present
        }
        for key, backoff in self._backoffs.items():
            if not backoff.remaining:
                self._make(wanted[key].pod, key.name, wanted[key].templates[key.name])
                backoff.failed()  # until the informer has it

    def _make(self, pod: Pod, name: str, spec: Object) -> None:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        try:
            self._create(_Name(pod.namespace, name), spec, [owner])
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT and pod.uid not in self._warned:
                self._warned.add(pod.uid)
                log.warning("cannot make a template", pod=str(pod), reason=str(error))
                warn_about_pod(self._api, pod, "FailedGPUTemplateCreation", str(error))

    def _create(self, key: _Name, spec: Object, owners: list[Object]) -> None:
        metadata = {"name": key.name, "labels": {TRANSLATED_LABEL: "true"}, "ownerReferences": owners}
        template = {"metadata": metadata, "spec": {"spec": spec}}
        self._api.request("POST", namespaced(RESOURCE_API, key.namespace, _KIND), template)
