"""Making the templates that translated pods name. Kubernetes makes the claims, and removes both with their pods."""

import threading
from functools import partial
from http import HTTPStatus

import structlog

from dra_driver.kube.api import NAMESPACES, PODS, RESOURCE_API, Api, ApiError, namespaced
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.informer import Informer
from dra_driver.model.common.names import TRANSLATE_LABEL, TRANSLATED_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.planning.translation.mutation import templates_of
from dra_driver.system.concurrency.backoff import Backoff

log = structlog.get_logger()

_KIND = "resourceclaimtemplates"
_PAUSE_SECONDS = (0.5, 30)


def _identity(each: Object) -> Object:
    return {key: each["metadata"].get(key) for key in ("namespace", "name", "uid")}


def _waiting(pod: Object) -> Object:
    is_over = "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") in ("Succeeded", "Failed")
    return _identity(pod) | {"templates": {} if is_over else templates_of(pod)}


class TemplateReconciler:
    """A template belongs to one pod. If that goes while others still wait for their claims, it is made again."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._wake = threading.Event()
        watch = partial(Informer, api, on_change=self._wake.set)
        self._pods = watch(PODS, labels=TRANSLATED_LABEL, fields="spec.nodeName=", trim=_waiting)
        self._templates = watch(f"{RESOURCE_API}/{_KIND}", labels=TRANSLATED_LABEL, metadata_only=True, trim=_identity)
        # Elsewhere the webhook has not seen the pod, and its annotations could say anything.
        self._namespaces = watch(NAMESPACES, labels=f"{TRANSLATE_LABEL}=true", metadata_only=True, trim=_identity)
        self._backoffs: dict[tuple[str, str], Backoff] = {}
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
        namespaces = {each["name"] for each in self._namespaces.objects}
        present = {(each["namespace"], each["name"]) for each in self._templates.objects}
        pods = [pod for pod in self._pods.objects if pod["namespace"] in namespaces]
        wanted = {(pod["namespace"], name): pod for pod in pods for name in pod["templates"]}
        self._warned &= {pod["uid"] for pod in pods}
        self._backoffs = {
            key: self._backoffs.get(key) or Backoff(*_PAUSE_SECONDS, self._api.clock) for key in wanted.keys() - present
        }
        for key, backoff in self._backoffs.items():
            if not backoff.remaining:
                self._make(wanted[key], key[1])
                backoff.failed()  # until the informer has it

    def _make(self, pod: Object, name: str) -> None:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"]}
        metadata = {"name": name, "labels": {TRANSLATED_LABEL: "true"}, "ownerReferences": [owner]}
        template = {"metadata": metadata, "spec": {"spec": pod["templates"][name]}}
        try:
            self._api.request("POST", namespaced(RESOURCE_API, pod["namespace"], _KIND), template)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT and pod["uid"] not in self._warned:
                self._warned.add(pod["uid"])
                log.warning("cannot make a template", pod=f"{pod['namespace']}/{pod['name']}", reason=str(error))
                warn_about_pod(self._api, pod, "FailedGPUTemplateCreation", str(error))
