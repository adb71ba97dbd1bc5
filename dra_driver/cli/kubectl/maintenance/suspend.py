"""`kubectl gpu suspend` and `resume`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from dra_driver.cli.kubectl.cluster import Cluster
from dra_driver.cli.kubectl.maintenance.cordons import say
from dra_driver.kube.api import namespaced
from dra_driver.model.api.device import DeviceStatus, Tenancy
from dra_driver.model.api.maintenance.idle import REQUEST_ANNOTATION
from dra_driver.model.api.usage import LOST, WAITING, Suspension, TenantUsage
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.idle.obstacles import TURNED_OFF
from dra_driver.views import text
from dra_driver.views.idle import Idleness

_POLL_SECONDS = 0.5


@dataclass
class PodShares:
    """The plugin is asked by an annotation of the pod, and its answer shows in the live usage."""

    cluster: Cluster
    namespace: str
    name: str
    timeout: int
    """In seconds. With 0, it does not wait."""

    def suspend(self) -> None:
        before = self._usage() if self.timeout else []
        self._check_obstacles(before)
        if before and all(each.memory_mib == 0 for each in before):
            self._say("already suspended" if Idleness.of(before).freed_mib else "has nothing on its GPU")
            return
        for now in self._after_asking("Suspend"):
            self._check_obstacles(now)
            pairs = zip(now, before, strict=True)
            if all(_of(new).count > _of(old).count or old.memory_mib == 0 for new, old in pairs):
                freed = Idleness.of(now).freed_mib
                outcome = f"which frees {text.memory(freed)}" if freed else "and resumed by its next CUDA call"
                self._say(f"suspended, {outcome}")
                return
        if self.timeout:
            raise DriverError(f"pod/{self.name} is not suspended yet; its kernels may be running for long")

    def resume(self) -> None:
        now = self._usage() if self.timeout else []
        if now and not Idleness.of(now).freed_mib:
            self._say("is not suspended")
            return
        for now in self._after_asking("Resume"):
            idleness = Idleness.of(now)
            if idleness.state == LOST:
                raise DriverError(f"CUDA could not resume a process of pod/{self.name}; restart it")
            if not idleness.freed_mib:
                self._say(f"resumed in {idleness.resume_seconds or 0:g}s")
                return
        if self.timeout:
            cause = "it waits for GPU memory" if Idleness.of(now).state == WAITING else "its plugin has not answered"
            raise DriverError(f"pod/{self.name} has not resumed yet: {cause}; see kubectl gpu why")

    def _say(self, outcome: str) -> None:
        say(f"pod/{self.name}", outcome)

    def _check_obstacles(self, usage: list[TenantUsage]) -> None:
        if obstacle := next(filter(None, (_of(each).obstacle for each in usage)), None):
            raise DriverError(f"cannot suspend pod/{self.name}: {obstacle}")

    def _after_asking(self, action: str) -> Iterator[list[TenantUsage]]:
        """The shares' usage, again and again until the time is up."""
        api = self.cluster.api
        pod, _ = self._found
        request = f"{api.clock.now().isoformat(timespec='milliseconds')}/{action}"
        patch = {"metadata": {"uid": pod.uid, "annotations": {REQUEST_ANNOTATION: request}}}
        api.request("PATCH", namespaced("/api/v1", self.namespace, "pods", self.name), patch)
        if not self.timeout:
            self._say(f"asked to {action.lower()}")
        deadline = api.clock.monotonic() + self.timeout
        while api.clock.monotonic() < deadline:
            api.clock.sleep(_POLL_SECONDS)
            yield self._usage()

    def _usage(self) -> list[TenantUsage]:
        _, shares = self._found
        try:
            gpus = self.cluster.usage().gpus
        except DriverError as error:
            raise DriverError(f"{error}; with --timeout=0s, the pod is asked and the outcome is not awaited") from None
        found = (gpus[gpu.uuid].tenants.get(tenant.key) for gpu, tenant in shares if gpu.uuid in gpus)
        known = [each for each in found if each and each.suspension]
        if len(known) != len({(gpu.uuid, tenant.claim_uid, tenant.start) for gpu, tenant in shares}):
            raise DriverError(f"the plugin of pod/{self.name} reports no usage for it; kubectl gpu doctor says why")
        return known

    @cached_property
    def _found(self) -> tuple[Pod, list[tuple[DeviceStatus, Tenancy]]]:
        if not (manifest := self.cluster.api.find(namespaced("/api/v1", self.namespace, "pods", self.name))):
            raise DriverError(f"there is no pod {quote(self.name)} in the namespace {self.namespace}")
        pod = Pod.of(manifest)
        gpus = self.cluster.devices(pod.node_name) if pod.node_name and not pod.has_ended else []
        claims = {(self.namespace, each) for each in pod.claim_names.values()}
        held = ((gpu, each) for gpu in gpus for each in gpu.tenants if (each.namespace, each.claim) in claims)
        if not (shares := [(gpu, tenant) for gpu, tenant in held if tenant.mode == "Share"]):
            raise DriverError(f"pod/{self.name} runs on no share of a GPU, and only shares are suspended")
        if not all(gpu.suspend_check for gpu, _ in shares):
            raise DriverError(f"cannot suspend or resume pod/{self.name}: {TURNED_OFF}")
        return pod, shares


def _of(usage: TenantUsage) -> Suspension:
    return usage.suspension or Suspension()
