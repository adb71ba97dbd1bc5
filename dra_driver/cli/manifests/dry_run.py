"""Asking a cluster whether it would take an object. Nothing is stored."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from http import HTTPStatus
from urllib.parse import quote

from dra_driver.cli.kubectl.cluster import Cluster
from dra_driver.kube.api import ApiError
from dra_driver.model.common.errors import Problem
from dra_driver.model.common.objects import Object
from dra_driver.planning.conversion.inputs import Inputs

_QUERY = {"dryRun": "All", "fieldValidation": "Strict"}
_NEEDED_FIRST = ("Namespace", "ServiceAccount", "PriorityClass", "RuntimeClass", "WorkloadProfile", "GPUPool")
_LACKS = re.compile(r"not found|there is no|no PriorityClass")


class DryRun:
    def __init__(self, cluster: Cluster, inputs: Inputs) -> None:
        self._cluster = cluster
        self._coming = {each.header.metadata.name for kind in _NEEDED_FIRST for each in inputs.of_kind(kind)}
        """The names of objects that the cluster would have by then."""
        definitions = (each.header.spec or {} for each in inputs.of_kind("CustomResourceDefinition"))
        self._coming_groups = {str(spec.get("group")) for spec in definitions}
        self._resources = cache(self._read_resources)

    def check(self, manifest: Object) -> Iterator[Problem]:
        """Raises ApiError if the cluster cannot be reached."""
        version = manifest["apiVersion"]
        resource = next((each for each in self._resources(version) if each["kind"] == manifest["kind"]), None)
        if not resource:
            is_coming = version.partition("/")[0] in self._coming_groups
            yield Problem(
                "kind", f"the cluster has no {manifest['kind']} in {version}{' yet' * is_coming}", warning=is_coming
            )
            return
        try:
            self._send(manifest, resource)
        except ApiError as error:
            if error.status in (None, HTTPStatus.UNAUTHORIZED):
                raise
            said = re.sub(r"^the API server refused \S+ \S+: ", "", str(error))
            needs_input = _LACKS.search(said) and self._coming.intersection(re.split(r"[^\w.-]+", said))
            if needs_input or re.search(r'is forbidden: User ".*" cannot', said):
                yield Problem("", f"the cluster could not try it: {said}", warning=True)
            else:
                yield Problem("", f"the cluster refuses it: {said}")

    def _read_resources(self, version: str) -> Sequence[Object]:
        found = self._cluster.api.find(_root(version)) if re.fullmatch(r"([a-z0-9][a-z0-9.-]*/)?\w+", version) else None
        return [each for each in (found or {}).get("resources", ()) if "/" not in each["name"]]

    def _send(self, manifest: Object, resource: Object) -> None:
        metadata = manifest["metadata"]
        namespace = quote(metadata.get("namespace") or self._cluster.namespace, safe="")
        scope = f"/namespaces/{namespace}" if resource["namespaced"] else ""
        path = f"{_root(manifest['apiVersion'])}{scope}/{resource['name']}"
        manifest = manifest | {"metadata": {key: it for key, it in metadata.items() if key != "managedFields"}}
        if name := metadata.get("name"):
            self._cluster.api.apply(f"{path}/{quote(name, safe='')}", manifest, force="true", **_QUERY)
        else:
            self._cluster.api.request("POST", path, manifest, _QUERY)


def _root(version: str) -> str:
    return f"/apis/{version}" if "/" in version else f"/api/{version}"
