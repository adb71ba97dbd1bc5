"""Issuing and renewing the webhook's certificate, which all replicas share through one Secret."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import urlsplit

from dra_driver.kube.api import MUTATING_WEBHOOKS, WEBHOOKS, Api, ignoring, namespaced
from dra_driver.kube.informer import Informer
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.system.logs import log
from dra_driver.system.serving.certificates import Credentials, renewed

_KEYS = ("tls.crt", "tls.key", "ca.crt")
_CHECK_SECONDS = 10


class CertRotator:
    """Replicas need no leader: each write is refused if another replica's came first."""

    def __init__(
        self, api: Api, serve: Callable[[Credentials], None], namespace: str, secret: str, configuration: str | None
    ) -> None:
        """Without `configuration`, the name of the webhook's configurations, someone else fills the Secret."""
        self._api = api
        self._serve = serve
        self._served: Credentials | None = None
        self._problem: str | None = None
        self._wake = threading.Event()
        self._name = f"{namespace}/{secret}"
        self._secret_name = secret
        self._secrets = namespaced("/api/v1", namespace, "secrets")
        self._secret = Informer(api, self._secrets, self._wake.set, fields=f"metadata.name={secret}")
        paths = [WEBHOOKS, MUTATING_WEBHOOKS] if configuration else []
        self._configurations = {
            it: Informer(api, it, self._wake.set, fields=f"metadata.name={configuration}") for it in paths
        }
        self._informers = [self._secret, *self._configurations.values()]

    def why_not_ready(self) -> str | None:
        return None if self._served else self._problem or "waiting for a certificate"

    def run(self, stop: threading.Event) -> None:
        for informer in self._informers:
            informer.start()
        while not stop.is_set():
            self._wake.clear()
            try:
                credentials = self._reconcile()
                if credentials and credentials != self._served:
                    self._serve(credentials)
                    self._served = credentials
                    log.info("serving a new certificate")
                self._problem = None
            except DriverError as error:
                if str(error) != self._problem:
                    log.warning("cannot keep the certificate", reason=str(error))
                self._problem = str(error)
            self._api.clock.wait(self._wake, _CHECK_SECONDS)

    def _reconcile(self) -> Credentials | None:
        """What to serve, or None while a change is under way. A certificate is trusted before it is served."""
        if not all(informer.synced.is_set() for informer in self._informers):
            return None
        secret = next(iter(self._secret.objects), None)
        stored = Credentials(*(b64decode((secret or {}).get("data", {}).get(key, "")) for key in _KEYS))
        if not self._configurations:
            if not secret:
                raise DriverError(f"there is no Secret {self._name}; create it")
            if not (stored.certificate and stored.key):
                raise DriverError(f"the Secret {self._name} has no tls.crt and tls.key yet")
            return stored
        # The mutating one may have been deleted to let pods through, and then the other must still be served.
        found = {path: each for path, informer in self._configurations.items() for each in informer.objects}
        if WEBHOOKS not in found:
            raise DriverError("the ValidatingWebhookConfiguration does not exist; apply the chart again")
        if not secret:
            self._make_secret(found[WEBHOOKS])
            return None
        if not self._is_fresh(secret, stored, found[WEBHOOKS]):
            return None
        trusted = [self._is_trusted(stored, path, configuration) for path, configuration in found.items()]
        return stored if all(trusted) else None

    def _make_secret(self, configuration: Object) -> None:
        """Empty, as the chart makes it. Helm knows it by its metadata, and it goes with the configuration."""
        theirs = configuration["metadata"]
        owner = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        metadata = {
            "name": self._secret_name,
            # Owning the version would make Helm's next server-side apply conflict.
            "labels": {k: v for k, v in theirs.get("labels", {}).items() if k != "app.kubernetes.io/version"},
            "annotations": {k: v for k, v in theirs.get("annotations", {}).items() if k.startswith("meta.helm.sh/")},
            "ownerReferences": [owner | {"name": theirs["name"], "uid": theirs["uid"]}],
        }
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque"}
        self._api.apply(f"{self._secrets}/{self._secret_name}", secret)
        log.info("made the Secret again", secret=self._name)

    def _is_fresh(self, secret: Object, stored: Credentials, configuration: Object) -> bool:
        hosts = [_host(webhook["clientConfig"]) for webhook in configuration["webhooks"]]
        # A Secret that was made again gets what is being served, which the API server trusts already.
        wanted = renewed(stored if stored.key else self._served or stored, hosts, self._api.clock.now())
        values = (b64encode(value).decode() for value in (wanted.certificate, wanted.key, wanted.trusted))
        if wanted != stored and self._patch(self._secrets, secret, {"data": dict(zip(_KEYS, values, strict=True))}):
            log.info("issued a certificate", hosts=hosts)
        return wanted == stored

    def _is_trusted(self, stored: Credentials, collection: str, configuration: Object) -> bool:
        bundle = {"caBundle": b64encode(stored.trusted).decode()}
        wanted = [each | {"clientConfig": each["clientConfig"] | bundle} for each in configuration["webhooks"]]
        if wanted != configuration["webhooks"] and self._patch(collection, configuration, {"webhooks": wanted}):
            log.info("gave the API server the certificate to trust")
        return bool(wanted == configuration["webhooks"])

    def _patch(self, collection: str, seen: Object, change: Object) -> bool:
        name = seen["metadata"]["name"]
        version = seen["metadata"]["resourceVersion"]
        with ignoring(HTTPStatus.CONFLICT):
            self._api.request("PATCH", f"{collection}/{name}", change | {"metadata": {"resourceVersion": version}})
            return True
        return False


def _host(client: Object) -> str:
    if service := client.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return urlsplit(client["url"]).hostname or ""
