"""Reading a cluster as its user."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import urllib3
import yaml
from kubernetes import config

from dra_driver.kube.api import DEVICE_CRD, DEVICES, Api, ApiError, namespaced
from dra_driver.kube.authorizer import request_token
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.history import HISTORY_PATH, WorkloadHistory, unpacked
from dra_driver.model.api.maintenance.device_spec import DeviceSpec, as_cordoned, spec_of
from dra_driver.model.api.translation import SETTINGS_ANNOTATION, TranslationSettings
from dra_driver.model.api.usage import CONTROLLER_ANNOTATION, TOKEN_HEADER, USAGE_PATH, USAGE_READER_ANNOTATION, Usage
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import DriverError, printable, quote, suggest
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.model.common.objects import Object

_T = TypeVar("_T")

_PAGE = 2000
_USAGE_SECONDS = 5
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_NO_DEVICE_KIND = "the cluster has no GPUDevice kind; install or upgrade the chart"
_VIEWER = "an administrator can bind you to the chart's ClusterRole that ends in -viewer"


def together(*jobs: Callable[[], Any]) -> list[Any]:
    with ThreadPoolExecutor(len(jobs) or 1) as threads:
        return [future.result() for future in [threads.submit(job) for job in jobs]]


@contextmanager
def needing_the_viewer_role() -> Iterator[None]:
    """A refusal then says how to get it."""
    try:
        yield
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise ApiError(f"{error}; {_VIEWER}", error.status) from None
        raise


def kubeconfig_files(chosen: str | None) -> str | None:
    """As kubectl finds them. None in a pod that has none."""
    if chosen and not Path(chosen).is_file():
        raise DriverError(f"there is no kubeconfig {chosen}")
    listed = chosen or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    if files := [each for each in listed.split(os.pathsep) if Path(each).is_file()]:
        return os.pathsep.join(files)
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return None
    raise DriverError(f"there is no kubeconfig {listed}; give one with --kubeconfig or KUBECONFIG")


def contexts_of(files: str) -> dict[str, Object]:
    loader = config.kube_config.KubeConfigMerger(files)
    return {each["name"]: each.value.get("context", {}) for each in loader.config["contexts"]}


class Cluster:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._warned: set[str] = set()
        if not (files := kubeconfig_files(kubeconfig)):
            self.api = Api(None)
            self.namespace = _OWN_NAMESPACE.read_text().strip()
            return
        try:
            contexts = contexts_of(files)
            name = context or config.kube_config.KubeConfigMerger(files).config.safe_get("current-context")
            if name not in contexts:
                what = f"no context {quote(name)}" if name else "no current context"
                raise DriverError(f"the kubeconfig has {what}; with --context, {suggest(name, contexts)}")
            self.api = Api(files, name)
            self.namespace = contexts[name].get("namespace") or "default"
        except (config.ConfigException, yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise DriverError(f"cannot read the kubeconfig {files}: {error}") from None

    def warn(self, message: str) -> None:
        """Once."""
        if message not in self._warned:
            self._warned.add(message)
            print(f"warning: {printable(message)}", file=sys.stderr)

    def each(self, path: str, *, metadata_only: bool = False, **query: str | None) -> Iterator[Object]:
        given = {name: value for name, value in query.items() if value}
        try:
            for page in self.api.pages(path, given, _PAGE, metadata_only=metadata_only):
                yield from page["items"] or ()
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and "/namespaces/" not in path and not path.endswith("/pods"):
                raise ApiError(f"{error}; {_VIEWER}", error.status) from None
            raise

    def items(self, path: str, *, metadata_only: bool = False, **query: str | None) -> list[Object]:
        return list(self.each(path, metadata_only=metadata_only, **query))

    def within(
        self, api: str, resource: str, namespace: str | None, *, metadata_only: bool = False, **query: str | None
    ) -> list[Object]:
        """With None, in all namespaces."""
        path = namespaced(api, namespace, resource) if namespace else f"{api}/{resource}"
        return self.items(path, metadata_only=metadata_only, **query)

    def optional(self, loss: str | None, read: Callable[[], _T]) -> _T | None:
        """None if the user may not read it. `loss` says what the view then lacks."""
        try:
            return read()
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            if loss:
                self.warn(f"{loss}: {error}")
        return None

    def devices(self, node: str | None = None) -> list[DeviceStatus]:
        """With their cordons, which show even if their plugins are down."""
        return [as_cordoned(status, spec) for status, spec in self.devices_with_specs(node)]

    def devices_with_specs(self, node: str | None = None) -> list[tuple[DeviceStatus, DeviceSpec]]:
        devices = []
        try:
            for each in self.each(DEVICES, fieldSelector=node and f"status.nodeName={node}"):
                try:
                    devices.append((DeviceStatus.model_validate(each["status"]), spec_of(each)))
                except ValueError:
                    self.warn(f"GPUDevice {each['metadata']['name']} cannot be read, and is left out")
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise ApiError(_NO_DEVICE_KIND, error.status) from None
            raise
        return devices

    def chart_annotations(self) -> Object:
        """Those of the CRD of GPUDevices, where the chart leaves what its commands need."""
        annotations: Object = self.api.get(DEVICE_CRD)["metadata"].get("annotations", {})
        return annotations

    def translation_settings(self) -> TranslationSettings:
        """The chart's, or else the defaults."""
        text = (self.optional(None, self.chart_annotations) or {}).get(SETTINGS_ANNOTATION, "{}")
        try:
            return decode(TranslationSettings, json.loads(text))
        except (ValueError, DriverError) as error:
            self.warn(f"the chart's translate values cannot be read, so the defaults are assumed: {error}")
        return TranslationSettings()

    def usage(self) -> Usage:
        """Raises DriverError."""
        return self._from_controller(USAGE_PATH, Usage.model_validate_json)

    def history(self) -> list[WorkloadHistory]:
        """Raises DriverError."""
        return self._from_controller(HISTORY_PATH, unpacked)

    def _from_controller(self, page: str, parse: Callable[[bytes], _T]) -> _T:
        annotations = self.chart_annotations()
        try:
            if not {CONTROLLER_ANNOTATION, USAGE_READER_ANNOTATION} <= annotations.keys():
                raise DriverError("the chart has controller.metrics off or on a loopback address, or needs an upgrade")
            place = annotations[CONTROLLER_ANNOTATION] + page
            return parse(self.read_page(place, self.token_of(annotations[USAGE_READER_ANNOTATION])))
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise DriverError(f"the controller does not answer: {str(error).splitlines()[0]}") from None

    def read_page(self, place: str, token: str) -> bytes:
        """Of the controller or a plugin, through the API server. Raises DriverError and urllib3's errors."""
        headers = {TOKEN_HEADER: f"Bearer {token}"}
        if place.startswith("/"):
            return self.api.read(place, headers, _USAGE_SECONDS)
        # A sandbox's. No other cluster can send this program anywhere but to itself.
        if not (self.api.is_on_loopback and urllib3.util.parse_url(place).host == "127.0.0.1"):
            raise DriverError(f"{quote(place)} is no path of the API server")
        return _read_on_loopback(place, headers)

    def token_of(self, reader: str) -> str:
        """The user's own credentials go to nobody but the API server, and may be a certificate."""
        namespace, _, account = reader.partition("/")
        with needing_the_viewer_role():
            return request_token(self.api, namespace, account)

    def usage_if_any(self) -> Usage | None:
        try:
            return self.usage()
        except DriverError as error:
            self.warn(f"live usage is unknown: {error}")
        return None


def _read_on_loopback(url: str, headers: dict[str, str]) -> bytes:
    """The controller signs its own certificate, which the API server's proxy does not check either."""
    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    with urllib3.PoolManager(cert_reqs="CERT_NONE", timeout=_USAGE_SECONDS, retries=False) as pool:
        answer = pool.request("GET", url, headers=headers, redirect=False)
    if answer.status != HTTPStatus.OK:
        raise DriverError(f"the controller refuses: {answer.data.decode(errors='replace').strip()}")
    return answer.data


def driver_of(devices: Iterable[DeviceStatus]) -> str:
    counted = Counter(each.driver for each in devices)
    return max(counted, key=counted.__getitem__, default=DEFAULT_DRIVER)
