"""Making the templates that translated pods name. Kubernetes makes the claims, and removes both with their pods."""

import threading
from http import HTTPStatus
from typing import NamedTuple

from dra_driver.kube.api import NAMESPACES, PODS, RESOURCE_API, Api, ApiError, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.informer import Informer
from dra_driver.model.common.names import TRANSLATE_LABEL, TRANSLATED_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.translation.mutation import templates_of
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import log

_KIND = "resourceclaimtemplates"
_PAUSE_SECONDS = (0.5, 30)


class _Name(NamedTuple):
    namespace: str
    name: str


class _WaitingPod(NamedTuple):
    pod: Pod
    templates: dict[str, Object]
    """Their claims' specs, by name."""


def _name_of(manifest: Object) -> _Name:
    return _Name(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])


def _if_waiting(manifest: Object) -> _WaitingPod | None:
    pod = Pod.of(manifest)
    return None if pod.is_terminating or pod.has_ended else _WaitingPod(pod, templates_of(manifest))


class TemplateReconciler:
    """A template belongs to one pod. If that goes while others still wait for their claims, it is made again."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._wake = threading.Event()
        wake = self._wake.set
        self._pods = Informer(api, PODS, wake, labels=TRANSLATED_LABEL, fields="spec.nodeName=", trim=_if_waiting)
        self._templates = Informer(
            api, f"{RESOURCE_API}/{_KIND}", wake, labels=TRANSLATED_LABEL, metadata_only=True, trim=_name_of
        )
        # Elsewhere the webhook has not seen the pod, and its annotations could say anything.
        self._namespaces = Informer(
            api, NAMESPACES, wake, labels=f"{TRANSLATE_LABEL}=true", metadata_only=True, trim=_name_of
        )
        self._backoffs: dict[_Name, Backoff] = {}
        """One for each template, so that one namespace's quota holds up no other."""
        self._warned: set[str] = set()

    def run(self, stop: threading.Event) -> None:
        informers = (self._pods, self._templates, self._namespaces)
        for informer in informers:
            informer.start()
        while not stop.is_set():
            self._wake.clear()
            if all(informer.synced.is_set() for informer in informers):
                self._make_missing()
            self._api.clock.wait(self._wake, min((each.remaining for each in self._backoffs.values()), default=None))

    def _make_missing(self) -> None:
        namespaces = {each.name for each in self._namespaces.objects}
        present = set(self._templates.objects)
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
        metadata = {"name": name, "labels": {TRANSLATED_LABEL: "true"}, "ownerReferences": [owner]}
        template = {"metadata": metadata, "spec": {"spec": spec}}
        try:
            self._api.request("POST", namespaced(RESOURCE_API, pod.namespace, _KIND), template)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT and pod.uid not in self._warned:
                self._warned.add(pod.uid)
                log.warning("cannot make a template", pod=str(pod), reason=str(error))
                warn_about_pod(self._api, pod, "FailedGPUTemplateCreation", str(error))
