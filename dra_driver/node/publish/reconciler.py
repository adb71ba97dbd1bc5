"""Keeping the node's slices, Events and Node in step with its GPUs.

One thread checks the GPUs and another writes to the API server, so that neither waits for the other.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from dra_driver.kube.api import NODES, Api
from dra_driver.kube.events import REMINDER_SECONDS, NodeEvents
from dra_driver.kube.publisher import Publisher
from dra_driver.model.api.maintenance.device_spec import DeviceSpec
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.kubelet.health_stream import HealthStream
from dra_driver.node.lifecycle.mode import Active, PluginMode, Standby
from dra_driver.node.lifecycle.supervisor_pod import SupervisorPod
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.publish.slices import SliceBuilder
from dra_driver.planning.gpu.shutdown_request import in_use_change
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.resizing import with_limits
from dra_driver.planning.recovery.health import device_health
from dra_driver.planning.recovery.other_drivers import a_few
from dra_driver.planning.slices.publishing import quota_resource_change
from dra_driver.planning.slices.resource_slices import pool_name
from dra_driver.system.caches import Memo
from dra_driver.system.concurrency.backoff import Attempts
from dra_driver.system.logs import Notices, log


@dataclass
class NodeReconciler:
    settings: Settings
    api: Api
    cache: NodeCache
    mode: PluginMode
    builder: SliceBuilder
    publisher: Publisher
    events: NodeEvents
    health: HealthStream
    due: threading.Event
    on_checked: Callable[[], object]

    def __post_init__(self) -> None:
        self._clock = self.api.clock
        self._collector = self.builder.collector
        self._supervisor = SupervisorPod(self.settings, self.api)
        self._memo = Memo()
        self._checked = threading.Event()
        self._specs_due = threading.Event()
        self._results: Sequence[HealthResult] | None = None
        """None until the GPUs have been seen, and on standby."""
        self._announced: Standby | None = None
        self._announced_at = 0.0
        self._announced_shutdown: str | None = None
        self._why_unwritable: str | None = None

    def check_gpus(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.due.clear()
            try:
                self._check_gpus()
            finally:
                self._checked.set()
                self._specs_due.set()
                self.on_checked()
            # NVML reports no change of layout, so the GPUs are also polled.
            self._clock.wait(self.due, self.settings.poll_seconds)

    def _check_gpus(self) -> None:
        current = self.mode.current
        if isinstance(current, Standby):
            self._results = None
            self._collector.stand_by()
            self.health.post([])
            return
        read_at = self._clock.monotonic()
        results = current.health_monitor.check()
        why_unwritable = current.preparer.records.why_unwritable()
        if why_unwritable and not self._why_unwritable:
            self.events.report("GPUStateUnwritable", why_unwritable)
        self._why_unwritable = why_unwritable
        self._results = results
        pools = self.settings.pool_names
        health = (self._memo.of(it.view.gpu.uuid, device_health, it.view, it.conditions, pools) for it in results)
        self.health.post([device for each in health for device in each])
        try:
            self._collector.collect(current, results, read_at)
        except Exception:  # it reads files that tenants write, and they must not be able to fail the liveness probe
            log.exception("cannot collect the GPUs' status")

    def follow_specs(self, stop: threading.Event) -> None:
        """Those of the GPUDevices. On a thread of its own, since a reset takes a while."""
        notices = Notices()
        devices = self.builder.devices
        while self._specs_due.wait() and not stop.is_set():
            self._specs_due.clear()
            current = self.mode.current
            results = self._results
            if isinstance(current, Active) and results is not None and devices.informer.synced.is_set():
                specs = devices.specs({each.view.gpu.uuid: each.view.gpu.name for each in results})
                for view in (each.view for each in results if each.is_known and each.view.gpu.uuid in specs):
                    with notices.catching("cannot resize a share", gpu=view.gpu.name):
                        self._resize(current, view, specs[view.gpu.uuid])
                with notices.catching("cannot let go of a GPU or take it back"):
                    current.detacher.reconcile(results, specs)

    def _resize(self, active: Active, view: GpuView, spec: DeviceSpec) -> None:
        if with_limits(view.record, spec.limits) != view.record:
            active.preparer.converger.change_shares(view.gpu.uuid, lambda record: with_limits(record, spec.limits))
            self.due.set()

    def write(self, stop: threading.Event) -> None:
        attempts = Attempts(self._clock)
        while not stop.is_set():
            self._checked.clear()
            current = self.mode.current
            results = self._results
            if isinstance(current, Standby):
                attempts.make("cannot withdraw slices", partial(self.withdraw, current))
                self._announce(current)
                if self.mode.is_retired:
                    attempts.make("cannot update the Node", partial(self.mark_node, is_ours=False))
            elif results is not None:
                self._announced = None
                self._announce_shutdown()
                attempts.make("cannot update the Node", partial(self.mark_node, is_ours=True))
                attempts.make("cannot publish slices", partial(self.publish, current, results))
                if self.settings.startup_taint and self._has_offers():
                    attempts.make("cannot remove the start-up taint", self._remove_startup_taint)
                renew = partial(self._supervisor.renew_if_idle, current.gpus, current.preparer.records)
                attempts.make("cannot upgrade the MPS supervisor", renew)
            if self.cache.synced:
                attempts.make("cannot label the MPS supervisor", self._supervisor.mark_as_updated)
                attempts.make("cannot write an Event", lambda: self.events.send(self.cache.node()))
            self._clock.wait(self._checked, attempts.next_due)

    def publish(self, active: Active, results: Sequence[HealthResult]) -> None:
        slices = self.publisher.informer
        # The label comes before the first offers, or a retirement could bring the other driver back too soon.
        is_early = in_use_change(self.cache.labels() or {}, is_ours=True) and not slices.objects
        # The GPUDevices have the cordons.
        is_known = self.cache.synced and slices.synced.is_set() and self.builder.devices.informer.synced.is_set()
        if is_early or not is_known:
            return
        known = [each for each in results if each.is_known]
        request = self.mode.request
        closed = request.reason if request else self._why_unwritable
        build = partial(self.builder.slices, known, active.limiter_checker, closed)
        self.publisher.publish(build, self.cache.node())
        self._note_withdrawal(bool(request))
        self.builder.rollout.published()
        if self._collector.offered != self.builder.offered:
            self._collector.offered = self.builder.offered
            self.due.set()

    def withdraw(self, standby: Standby) -> None:
        """Also what a departed plugin left, which kubelet does not clear while this one is registered."""
        # Labels that are unknown or out of date may have given the node to another driver.
        may_be_anothers = standby.name_taken or standby.request or self.cache.labels() is None or self.cache.is_stale
        self.publisher.withdraw(pool_name(self.settings.node, self.settings.driver) if may_be_anothers else None)
        # A stale informer may have missed slices that the scheduler still sees.
        self._note_withdrawal(bool(self.mode.request) and not self.publisher.informer.is_stale)

    def _note_withdrawal(self, is_for_shutdown: bool) -> None:
        shutdown = self.mode.shutdown
        shutdown.withdrawn_at = (shutdown.withdrawn_at or self._clock.monotonic()) if is_for_shutdown else None

    def mark_node(self, *, is_ours: bool) -> None:
        """Only a retired node is not ours: on standby for any other reason, its pods may still run.

        Giving it up lets another driver in, so that is never done by labels that may be out of date.
        """
        if not self.cache.synced or (self.cache.is_stale and not is_ours):
            return
        node = self.cache.node()
        change = quota_resource_change(node, self.settings.memory_quota and is_ours)
        if labels := in_use_change(node["metadata"].get("labels", {}), is_ours=is_ours):
            change = (change or {}) | {"metadata": {"labels": labels}}
        if change:
            self.api.request("PATCH", f"{NODES}/{self.settings.node}/status", change)

    def _remove_startup_taint(self) -> None:
        node = self.cache.node()
        taints = node["spec"].get("taints", [])
        kept = [each for each in taints if each["key"] != self.settings.startup_taint]
        if kept != taints:
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            change = {"metadata": version, "spec": {"taints": kept or None}}
            self.api.request("PATCH", f"{NODES}/{self.settings.node}", change)

    def _has_offers(self) -> bool:
        offered = self._collector.offered or {}
        results = self._results or ()
        is_early = any(each.view.state.fabric_trouble for each in results)
        healthy = (offered.get(each.view.gpu.uuid) for each in results if not each.conditions)
        return not is_early and any(modes and modes.offers for modes in healthy)

    def _announce_shutdown(self) -> None:
        request = self.mode.request
        waits_for = self.mode.waits_for
        message = None
        if request and waits_for:
            message = f"the node offers nothing, and waits for {a_few(waits_for)}: {request.reason}"
            if message != self._announced_shutdown:
                self.events.report("GPUDriverLeaving", message, warning=False, action=request.kind)
        self._announced_shutdown = message

    def _announce(self, standby: Standby) -> None:
        if standby != self._announced or self._clock.monotonic() > self._announced_at + REMINDER_SECONDS:
            action = standby.request.kind if standby.request else "Yield" if standby.for_other_driver else "Wait"
            self.events.report("GPUDriverStandingBy", str(standby), warning=not standby.request, action=action)
            self._announced = standby
            self._announced_at = self._clock.monotonic()
