"""`kubectl gpu selftest`: one short Job for each mode of a node, one after the other."""

import secrets
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus

from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.cli.kubectl.snapshots import read_rules, read_slices, read_snapshot
from dra_driver.kube.api import NODES, POOLS, RESOURCE_API, ApiError, namespaced
from dra_driver.model.api.device import MODE_NOUNS, DeviceStatus
from dra_driver.model.api.pool import valid_pools
from dra_driver.model.api.selftest_pods import SELFTEST_ANNOTATION, SELFTEST_LABEL, PodSettings
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.objects import Object
from dra_driver.selftest.cluster import objects
from dra_driver.selftest.cluster.claims import PlannedClaim, plan_claim, ranked_nodes
from dra_driver.selftest.cluster.results import Progress, node_check, outcome_of, refusal
from dra_driver.selftest.outcome import FailedError, Outcome, SkippedError
from dra_driver.system.concurrency.waiting import wait_for
from dra_driver.views.fleet import node_state
from dra_driver.views.requests import described

_POLL_SECONDS = 0.25
_FIRST_OFFERS_SECONDS = 20  # just after an install
_MOST_NODES_TRIED = 20
_BATCH = "/apis/batch/v1"
_SELF_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def _pod_settings(cluster: Cluster, image: str | None) -> PodSettings:
    text = cluster.chart_annotations().get(SELFTEST_ANNOTATION)
    if not text:
        raise DriverError("the chart is older than this program; upgrade it")
    try:
        settings = PodSettings.model_validate_json(text)
    except ValueError:
        raise DriverError(f"the annotation {SELFTEST_ANNOTATION} is damaged; run helm upgrade again") from None
    return settings.model_copy(update={"image": image}) if image else settings


def end_with_account(cluster: Cluster, pod: str) -> None:
    """helm never deletes the pod of `helm test`. Once its service account owns it, it goes with the chart."""
    try:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        user = cluster.api.request("POST", _SELF_REVIEWS, review)["status"]["userInfo"]
        *_, namespace, name = user["username"].split(":")
        owner = {"apiVersion": "v1", "kind": "ServiceAccount", "name": name, "uid": user["uid"]}
        path = namespaced("/api/v1", namespace, "pods", pod)
        cluster.api.request("PATCH", path, {"metadata": {"ownerReferences": [owner]}})
    except ApiError as error:
        cluster.warn(f"the pod {pod} will outlast an uninstall: {error}")


def run_checks(
    cluster: Cluster, node_name: str | None, namespace: str, image: str | None, seconds: int
) -> Generator[Outcome, None, None]:
    """Raises DriverError if it cannot begin, or loses the API server."""
    settings = _pod_settings(cluster, image)
    if node := _choose_node(cluster, node_name, seconds):
        yield from _SelfTest(cluster, node, namespace, settings, seconds).checks()
    else:
        yield Outcome("node", "failed", "no node reports a GPU; kubectl gpu doctor says why")


def _choose_node(cluster: Cluster, name: str | None, seconds: float) -> Object | None:
    """The one of that name, or else the one on which most can be tried. None if no node has GPUs."""
    if name is not None and not _node(cluster, name):
        raise DriverError(f"there is no node {quote(name)}")
    gpus: list[DeviceStatus] = []

    def have_offers() -> bool:
        gpus[:] = cluster.devices(name)
        return any(gpu.offers or gpu.message for gpu in gpus)

    wait_for(have_offers, min(seconds, _FIRST_OFFERS_SECONDS), every=1)
    first = None
    for node in filter(None, map(partial(_node, cluster), [name] if name else ranked_nodes(gpus)[:_MOST_NODES_TRIED])):
        if node_state(node) == "Ready":
            return node
        first = first or node
    return first


def _node(cluster: Cluster, name: str) -> Object | None:
    return next(cluster.each(NODES, fieldSelector=f"metadata.name={name}"), None)


@dataclass
class _SelfTest:
    cluster: Cluster
    node: Object
    namespace: str
    settings: PodSettings
    seconds: int
    """For each mode, and again for its removal."""

    def checks(self) -> Iterator[Outcome]:
        gpus = self._gpus()
        slices = read_slices(self.cluster, driver_of(gpus), self.node["metadata"]["name"])
        yield node_check(self.node, gpus, has_slices=bool(slices))
        if not slices or node_state(self.node).startswith("NotReady"):
            return
        has_run = False
        left = None
        for mode in MODE_NOUNS:
            name = mode.lower()
            job = f"gpu-selftest-{name}-{secrets.token_hex(3)}"
            try:
                if left:
                    raise SkippedError("an earlier claim has not been released")
                claim = self._plan(mode)
            except (SkippedError, FailedError) as error:
                yield Outcome(name, "skipped" if isinstance(error, SkippedError) else "failed", str(error))
                continue
            yield self._run(name, job, claim)
            has_run = True
            left = self._await_removal(job)
        if left:
            yield Outcome("cleanup", "failed", f"{left} is still there after {self.seconds} seconds")
        elif has_run:
            yield Outcome("cleanup", "passed", "the pods and claims are gone, and the node has released their devices")

    def _gpus(self) -> list[DeviceStatus]:
        return self.cluster.devices(self.node["metadata"]["name"])

    def _plan(self, mode: str) -> PlannedClaim:
        """By the cluster as it is now. Raises SkippedError."""
        gpus = self._gpus()
        driver = driver_of(gpus)
        snapshot, rules, stored = together(
            partial(read_snapshot, self.cluster, driver, self.node["metadata"]["name"]),
            partial(read_rules, self.cluster, driver),
            partial(self.cluster.items, POOLS),
        )
        pools = {pool.metadata.name: pool.spec for pool in valid_pools(stored)}
        return plan_claim(mode, gpus, replace(snapshot, rules=rules), pools)

    def _run(self, name: str, job: str, claim: PlannedClaim) -> Outcome:
        """The Job owns all the rest, and is deleted however this ends."""
        api = self.cluster.api
        jobs = namespaced(_BATCH, self.namespace, "jobs")
        try:
            try:
                made = api.request("POST", jobs, objects.job(job, claim, self.node, self.settings, self.seconds))
                template = objects.claim_template(claim, made["metadata"])
                api.request("POST", namespaced(RESOURCE_API, self.namespace, "resourceclaimtemplates"), template)
            except ApiError as error:
                return refusal(name, str(error))
            return self._await(name, job, claim)
        finally:
            self._delete(f"{jobs}/{job}")

    def _delete(self, path: str) -> None:
        try:
            self.cluster.api.request("DELETE", path, {"propagationPolicy": "Background"})
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                self.cluster.warn(f"the Job is left to its own deadline: {error}")

    def _await(self, name: str, job: str, claim: PlannedClaim) -> Outcome:
        clock = self.cluster.api.clock
        deadline = clock.monotonic() + self.seconds
        while True:
            progress = self._progress(job)
            if outcome := outcome_of(name, claim, progress):
                return outcome
            if clock.monotonic() >= deadline:
                break
            clock.sleep(_POLL_SECONDS)
        if progress.unschedulable is not None and not self._still_fits(claim):
            return Outcome(name, "skipped", f"another claim took {claim.gpu.name} first")
        what = described(claim.request)
        return Outcome(name, "failed", f"{what} gave no result in {self.seconds} seconds: {progress.obstacle}")

    def _still_fits(self, claim: PlannedClaim) -> bool:
        with suppress(SkippedError, FailedError):
            return self._plan(claim.mode).request == claim.request
        return False

    def _progress(self, job: str) -> Progress:
        pod = next(iter(self._labelled("/api/v1", "pods", job)), None)
        fields = f"type=Warning,involvedObject.name={pod['metadata']['name'] if pod else job}"
        return Progress(pod, self.cluster.within("/api/v1", "events", self.namespace, fieldSelector=fields))

    def _labelled(self, api: str, resource: str, job: str) -> list[Object]:
        return self.cluster.within(api, resource, self.namespace, labelSelector=f"{SELFTEST_LABEL}={job}")

    def _await_removal(self, job: str) -> str | None:
        """Returns what is still left of the Job when the time is over."""
        is_gone = wait_for(lambda: not self._left_of(job), self.seconds, every=_POLL_SECONDS)
        return None if is_gone else self._left_of(job)

    def _left_of(self, job: str) -> str | None:
        for api, resource in (("/api/v1", "pods"), (RESOURCE_API, "resourceclaims")):
            for each in self._labelled(api, resource, job):
                return f"{resource[:-1]} {self.namespace}/{each['metadata']['name']}"
        for gpu in self._gpus():
            if any(each.namespace == self.namespace and each.claim.startswith(job) for each in gpu.tenants):
                return f"the claim's hold on {gpu.name}"
        return None
