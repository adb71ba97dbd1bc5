"""Any DRA plugin for GPUs, as kubelet and the scheduler see it, and the floor that none can go below."""

import http.client
import json
import ssl
import time
import uuid
from contextlib import ExitStack, contextmanager
from statistics import median
from urllib.parse import urlsplit

import grpc

from dra_driver.kube.api import RESOURCE_API, SLICES, namespaced
from dra_driver.node.kubelet.services import DRA
from dra_driver.node.protocol import dra_pb2
from dra_driver.system.files import replace_file
from dra_driver.system.serving.sockets import socket_address
from tests.support import eventually, manifests

CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")


class RefusedError(Exception):
    pass


class Subject(ExitStack):
    """It keeps one connection, as kubelet does."""

    def __init__(self, api, socket, node, driver=manifests.DRIVER):
        super().__init__()
        self.api = api
        self.driver = driver
        selector = f"spec.nodeName={node},spec.driver={driver}"
        slices = eventually(lambda: api.get(SLICES, fieldSelector=selector)["items"])
        self._pool = slices[0]["spec"]["pool"]["name"]
        devices = [device for each in slices for device in each["spec"].get("devices") or ()]
        whole = [it for it in devices if it.get("attributes", {}).get("type", {}).get("string", "gpu") == "gpu"]
        self.gpus = {each["name"]: each for each in whole}
        self.has_shares = bool(whole) and all(each.get("allowMultipleAllocations") for each in whole)
        address = self.enter_context(socket_address(socket))
        channel = self.enter_context(
            grpc.insecure_channel(f"unix:{address}", [("grpc.default_authority", "localhost")])
        )
        self._prepare = channel.unary_unary(
            f"/{DRA.full_name}/NodePrepareResources", None, dra_pb2.NodePrepareResourcesResponse.FromString
        )
        self._unprepare = channel.unary_unary(
            f"/{DRA.full_name}/NodeUnprepareResources", None, dra_pb2.NodeUnprepareResourcesResponse.FromString
        )

    def gpu(self, number):
        return list(self.gpus)[number % len(self.gpus)]

    @contextmanager
    def claims(self, devices, *, share=False, config=None):
        """At the end they are unprepared and deleted."""
        made = []
        try:
            made.extend(self._allocate(device, share, config) for device in devices)
            yield made
        finally:
            for claim in made:
                self.unprepare(claim)
                self.api.request("DELETE", f"{CLAIMS}/{claim.name}")

    def _allocate(self, device, share, config):
        configs = [manifests.opaque(config, driver=self.driver)] if config else []
        request = manifests.share("1Gi") if share else manifests.request()
        claim = self.api.request("POST", CLAIMS, manifests.claim(f"bench-{uuid.uuid4().hex[:8]}", [request], configs))
        result = {"request": "gpu", "driver": self.driver, "pool": self._pool, "device": device}
        offered = self.gpus.get(device, {})
        if offered.get("allowMultipleAllocations"):
            usual = {
                name: it.get("requestPolicy", {}).get("default", it["value"])
                for name, it in offered["capacity"].items()
            }
            result |= {"consumedCapacity": usual | ({"memory": "1Gi"} if share else {}), "shareID": str(uuid.uuid4())}
        allocation = {"devices": {"results": [result], "config": [{"source": "FromClaim"} | it for it in configs]}}
        name = claim["metadata"]["name"]
        self.api.request("PUT", f"{CLAIMS}/{name}/status", claim | {"status": {"allocation": allocation}})
        return dra_pb2.Claim(namespace="default", name=name, uid=claim["metadata"]["uid"])

    def prepare(self, *claims):
        """Seconds until all are done. Each has a call of its own, as each pod has."""
        requests = [dra_pb2.NodePrepareResourcesRequest(claims=[claim]).SerializeToString() for claim in claims]
        began = time.perf_counter()
        if len(requests) == 1:
            answers = [self._prepare(requests[0], timeout=45)]
        else:
            answers = [call.result() for call in [self._prepare.future(each, timeout=45) for each in requests]]
        seconds = time.perf_counter() - began
        for claim, answer in zip(claims, answers, strict=True):
            if not answer.claims[claim.uid].devices:
                raise RefusedError(answer.claims[claim.uid].error)
        return seconds

    def unprepare(self, *claims):
        for claim in claims:
            request = dra_pb2.NodeUnprepareResourcesRequest(claims=[claim]).SerializeToString()
            if error := self._unprepare(request, timeout=45).claims[claim.uid].error:
                raise RefusedError(error)

    def call_with_nothing(self):
        self._prepare(b"", timeout=45)


class Floor:
    """One claim GET on an open connection, one durable write and one gRPC call that has no claims."""

    def __init__(self, sandbox, subject, claim, directory):
        config = json.loads(sandbox.paths.plugin_kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        trust = ssl.create_default_context(cafile=sandbox.paths.control_plane / "server.crt")
        self._connection = http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, context=trust)
        self._headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        self._subject = subject
        self._path = f"{CLAIMS}/{claim.name}"
        self._file = directory / "floor"

    def seconds(self):
        """One after the other, as a prepare has them."""
        seconds = _timed(self._get, self._write, self._subject.call_with_nothing)
        self._file.unlink()  # as a GPU's record goes with its last claim
        return seconds

    def seconds_apart(self, count):
        """The sum of their medians, each from a loop of its own. That is less, since all that it needs stays warm."""
        parts = self._get, self._write, self._subject.call_with_nothing
        seconds = sum(median(_timed(part) for _ in range(count)) for part in parts)
        self._file.unlink()
        return seconds

    def seconds_of_a_get(self):
        return _timed(self._get)

    def _get(self):
        self._connection.request("GET", self._path, headers=self._headers)
        assert json.loads(self._connection.getresponse().read())["metadata"]["uid"]

    def _write(self):
        replace_file(self._file, bytes(300), durable=True)


def _timed(*parts):
    began = time.perf_counter()
    for part in parts:
        part()
    return time.perf_counter() - began
