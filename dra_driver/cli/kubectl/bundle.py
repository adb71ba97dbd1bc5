"""`kubectl gpu bundle`. It never asks for a Secret."""

import io
import json
import os
import re
import tarfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from urllib.parse import quote

import urllib3

from dra_driver.cli.kubectl import reports
from dra_driver.cli.kubectl.cluster import Cluster, driver_of
from dra_driver.cli.version import installed_version
from dra_driver.kube.api import (
    CLAIMS,
    CLASSES,
    DEVICES,
    NODES,
    PODS,
    POOLS,
    PROFILES,
    QUOTAS,
    RESOURCE_API,
    SLICES,
    namespaced,
)
from dra_driver.kube.features import taint_rule_path
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.selftest_pods import SELFTEST_ANNOTATION
from dra_driver.model.api.usage import STATE_PATH, USAGE_READER_ANNOTATION
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod, container_statuses
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.bundle import COMPONENT, cleaned, cleaned_node, cleaned_pod, relevant_events, without_others_data

_COMPONENT_LABEL = "app.kubernetes.io/component"
_SUBCOMMANDS = ("node", "controller", "mps-supervisor", "selftest", "defrag")
_LOG_LINES = 10_000
_LOG_SECONDS = 30
_AT_ONCE = 8


class Bundle:
    """Whatever cannot be read is noted, and the rest is collected all the same."""

    def __init__(self, cluster: Cluster, archive: tarfile.TarFile, root: str, nodes: set[str] | None) -> None:
        """With `nodes`, logs and files come only from these."""
        self._cluster = cluster
        self._archive = archive
        self._root = root
        self._nodes = nodes
        self._lock = Lock()
        self.missing: list[str] = []

    def collect(self) -> None:
        cluster = self._cluster
        versions = {"kubectl-gpu": installed_version(), "kubernetes": cluster.api.get("/version")}
        devices: list[DeviceStatus] = []
        annotations: Object = {}
        with self._noting("GPUs"):
            devices = cluster.devices()
        with self._noting("the chart's settings"):
            annotations = cluster.chart_annotations()
            self._add_json("chart.json", cleaned({"metadata": {"annotations": annotations}})["metadata"])
        reader = annotations.get(USAGE_READER_ANNOTATION, "")
        image = json.loads(annotations.get(SELFTEST_ANNOTATION, "{}")).get("image", "")
        own = self._add_objects(devices, reader.partition("/")[0], image)
        images = {it["image"] for pod in own for it in pod["spec"]["containers"]}
        drivers = {each.node_name: each.host.driver_version for each in devices}
        self._add_json("versions.json", versions | {"images": sorted(images), "nvidiaDrivers": drivers})
        with self._noting("doctor"):
            report, _ = reports.doctor(cluster, None, wide=True)
            self._add("doctor.txt", "".join(f"{line}\n" for line in report.lines(lambda text, _: text)).encode())
        chosen = [pod for pod in own if self._is_chosen(pod["spec"].get("nodeName")) or not _is_on_each_node(pod)]
        by_node = {each.node_name: each for each in devices if self._is_chosen(each.node_name)}
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(self._add_logs, chosen))
            list(threads.map(partial(self._add_files, own, reader), by_node.values()))
        if not own:
            self.missing.append("logs: no pod of the driver was found")
        if not any(_subcommand(each) == "selftest" for each in own):
            self.missing.append("the last self-test: there is no pod of `helm test`")
        self._add("missing.txt", "".join(f"{line}\n" for line in sorted(self.missing)).encode())

    def _is_chosen(self, node: str | None) -> bool:
        return self._nodes is None or node in self._nodes

    def _add_objects(self, devices: Sequence[DeviceStatus], namespace: str, image: str) -> list[Object]:
        """Gives the driver's own pods. `namespace` and `image` are theirs, where those are known."""
        driver = driver_of(devices)
        for path in (DEVICES, POOLS, QUOTAS, PROFILES):
            self._add_list(path, map(cleaned, self._list(path)))
        self._add_list(SLICES, map(cleaned, self._list(SLICES, fieldSelector=f"spec.driver={driver}")))
        with self._noting("devicetaintrules"):
            if rules := taint_rule_path(self._cluster.api):
                self._add_list(rules, map(cleaned, self._list(rules)))
        classes = self._list(CLASSES)
        ours = Snapshot(driver, classes=classes).gpu_classes

        def is_for_gpus(claim: Object) -> bool:
            found = ResourceClaim.of(claim)
            asked = {each.device_class for request in found.requests for each in request.alternatives}
            return bool(asked & ours) or any(each.driver == driver for each in found.results)

        def without_others(whole: Object) -> Object:
            parts = {key: without_others_data(whole[key], driver) for key in ("spec", "status") if key in whole}
            return cleaned(whole | parts)

        self._add_list(CLASSES, (without_others(each) for each in classes if each["metadata"]["name"] in ours))
        for path in (CLAIMS, f"{RESOURCE_API}/resourceclaimtemplates"):
            self._add_list(path, map(without_others, filter(is_for_gpus, self._list(path))))
        own = []
        tenants = []
        for pod in self._list(PODS):
            if _subcommand(pod) and _is_of_the_chart(pod, namespace, image):
                own.append(pod)
            elif _asks_for_devices(pod):
                tenants.append(pod)
        self._add_list("driver-pods", (cleaned_pod(each, is_the_drivers=True) for each in own))
        self._add_list(PODS, (cleaned_pod(each, is_the_drivers=False) for each in tenants))
        with_gpus = {each.node_name for each in devices} | {each["spec"].get("nodeName") for each in own}
        self._add_list(NODES, (cleaned_node(it) for it in self._list(NODES) if it["metadata"]["name"] in with_gpus))
        uids = ({each["metadata"]["uid"] for each in pods} for pods in (tenants, own))
        self._add_list("events", relevant_events(self._list("/api/v1/events"), *uids))
        return own

    def _add_logs(self, pod: Object) -> None:
        """Also those of a container's last run, which say why it has restarted."""
        metadata = pod["metadata"]
        path = namespaced("/api/v1", metadata["namespace"], "pods", metadata["name"])
        directory = "selftest" if _subcommand(pod) == "selftest" else "logs"
        for status in container_statuses(pod.get("status", {})):
            for previous in (False, True) if status.get("restartCount") else (False,):
                name = f"{directory}/{metadata['name']}/{status['name']}{'.previous' * previous}.log"
                query = f"container={status['name']}&tailLines={_LOG_LINES}&previous={str(previous).lower()}"
                with self._noting(name):
                    self._add(name, self._cluster.api.read(f"{path}/log?{query}", {}, _LOG_SECONDS))

    def _add_files(self, own: Sequence[Object], reader: str, gpu: DeviceStatus) -> None:
        """Those of that GPU's node."""
        node = gpu.node_name
        address = gpu.host.usage_address
        with self._noting(f"the records and CDI specs of {node}"):
            if not (address and reader):
                raise DriverError("the chart has the plugin's or the controller's metrics off, by which they are read")
            plugins = (it for it in own if _subcommand(it) == "node" and it["spec"].get("nodeName") == node)
            place = f"https://{address}"
            for pod in map(Pod.of, plugins):
                target = f"https:{pod.name}:{quote(address.rpartition(':')[2], safe='')}"
                place = f"{namespaced('/api/v1', pod.namespace, 'pods')}/{target}/proxy"
            token = self._cluster.token_of(reader)  # for each node, since a large cluster takes longer than one lasts
            answer = json.loads(self._cluster.read_page(place + STATE_PATH, token))
            for name, text in answer["files"].items():
                # A node chooses these names, and must not choose where they are unpacked.
                parts = (quote(part, safe="=") for part in name.split("/") if part.strip("."))
                self._add(f"nodes/{quote(node, safe='')}/{'/'.join(parts)}", text.encode())
            self.missing += [one_line(f"{name} of {node}: {why}") for name, why in answer["missing"].items()]

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (DriverError, urllib3.exceptions.HTTPError, ValueError, KeyError, TypeError, AttributeError) as error:
            self.missing.append(one_line(f"{what}: {error}"))

    def _list(self, path: str, **query: str) -> list[Object]:
        with self._noting(path.rpartition("/")[2]):
            return self._cluster.items(path, metadata_only=False, **query)
        return []

    def _add_list(self, path: str, objects: Iterable[Object]) -> None:
        self._add_json(f"objects/{path.rpartition('/')[2]}.json", {"items": list(objects)})

    def _add_json(self, name: str, value: object) -> None:
        self._add(name, json.dumps(value, indent=1).encode() + b"\n")

    def _add(self, name: str, content: bytes) -> None:
        member = tarfile.TarInfo(f"{self._root}/{name}")
        member.size = len(content)
        member.mtime = int(time.time())
        with self._lock:
            self._archive.addfile(member, io.BytesIO(content))


def _subcommand(pod: Object) -> str | None:
    """That which a pod of the chart runs."""
    first = next(iter(pod["spec"]["containers"][0].get("args", ())), None)
    return first if first in _SUBCOMMANDS and _COMPONENT_LABEL in pod["metadata"].get("labels", {}) else None


def _is_of_the_chart(pod: Object, namespace: str, image: str) -> bool:
    """Other charts have components with these names too. During an upgrade, its pods differ in their images' tags."""
    repositories = {
        re.sub(r"(:[^/:@]+)?(@.*)?$", "", it, count=1) for it in (image, pod["spec"]["containers"][0]["image"])
    }
    is_ours = len(repositories) == 1 or pod["metadata"]["labels"].get("app.kubernetes.io/name") == COMPONENT
    return is_ours and namespace in ("", pod["metadata"]["namespace"])


def _is_on_each_node(pod: Object) -> bool:
    return _subcommand(pod) in ("node", "mps-supervisor")


def _asks_for_devices(pod: Object) -> bool:
    found = Pod.of(pod)
    return bool(found.claims or found.extended_sums)


def write_bundle(cluster: Cluster, path: Path | None, nodes: set[str] | None) -> tuple[Path, list[str]]:
    """Gives the archive's path, and what it lacks. It replaces no file, and only its owner may read it."""
    root = time.strftime("gpu-bundle-%Y%m%d-%H%M%S", time.gmtime())
    path = path or Path(f"{root}.tar.gz")
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise DriverError(f"{path} exists already; name another file") from None
    try:
        with open(descriptor, "wb") as file, tarfile.open(fileobj=file, mode="w:gz") as archive:
            bundle = Bundle(cluster, archive, root, nodes)
            bundle.collect()
    except BaseException:
        path.unlink()
        raise
    return path, sorted(bundle.missing)
