"""An Event for each warning of a pod's translation, since nobody sees those of a pod that a controller makes."""

import threading
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from dra_driver.kube.api import PODS, Api
from dra_driver.kube.events import warn_about_pod
from dra_driver.kube.informer import Informer
from dra_driver.model.common.names import TRANSLATED_LABEL
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.translation.mutation import warnings_of

_REASON = "GPUTranslationWarning"
_EVENT_LIFETIME = timedelta(hours=1)  # the API server's default
_RETRY_SECONDS = 5


class _WarnedPod(NamedTuple):
    pod: Pod
    warnings: Sequence[str]


class TranslationEvents:
    """Replicas need no leader: they give an Event the same name."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._wake = threading.Event()
        self._pods = Informer(
            api, PODS, self._wake.set, labels=TRANSLATED_LABEL, metadata_only=True, trim=self._trimmed
        )

    def run(self, stop: threading.Event) -> None:
        self._pods.start()
        reported = set[str]()
        while not stop.is_set():
            self._wake.clear()
            warned = self._pods.objects
            reported = {pod.uid for pod, warnings in warned if pod.uid in reported or self._post_events(pod, warnings)}
            self._api.clock.wait(self._wake, None if len(reported) == len(warned) else _RETRY_SECONDS)

    def _trimmed(self, manifest: Object) -> _WarnedPod | None:
        """An older pod's Events have expired, and a restart must not make them again."""
        metadata = manifest["metadata"]
        is_new = self._api.clock.now() <= datetime.fromisoformat(metadata["creationTimestamp"]) + _EVENT_LIFETIME
        warnings = warnings_of(manifest) if is_new else []
        return _WarnedPod(Pod(metadata["uid"], metadata["namespace"], metadata["name"]), warnings) if warnings else None

    def _post_events(self, pod: Pod, warnings: Sequence[str]) -> bool:
        return all(
            warn_about_pod(self._api, pod, _REASON, warning, name=f"{pod.uid}.{number}")
            for number, warning in enumerate(warnings)
        )
