"""The plugin's background work: finishing what could not be undone at once, and keeping the slices true."""

import threading
import time
from dataclasses import dataclass, field, replace

import structlog

from dra_driver.gpu.nvml import Nvml
from dra_driver.kube.api import Object
from dra_driver.kube.publisher import Publisher
from dra_driver.model.cluster import Features
from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import Gpu
from dra_driver.node.converge import Converger
from dra_driver.node.pools import Pools
from dra_driver.node.records import Records
from dra_driver.node.settings import Settings
from dra_driver.node.switches import Switches
from dra_driver.planning.layout import Layout, layout_for
from dra_driver.planning.offers import Offer, offer_for
from dra_driver.planning.slices import resource_slices
from dra_driver.planning.view import GpuView

log = structlog.get_logger()

_RETRY_SECONDS = 1
_LONGEST_CLEANUP_PAUSE_SECONDS = 120


@dataclass
class Upkeep:
    settings: Settings
    nvml: Nvml
    pools: Pools
    records: Records
    converger: Converger
    switches: Switches
    publisher: Publisher
    wake: threading.Event
    _next_try: dict[str, tuple[float, float]] = field(default_factory=dict)
    _said: dict[str, tuple[str, ...]] = field(default_factory=dict)
    _planned: tuple[list[Offer], Layout, list[Object]] | None = None

    def run(self, stop: threading.Event) -> None:
        """NVML reports no change of layout, so the GPUs are also polled."""
        while not stop.is_set():
            self.wake.clear()
            pause = self.settings.poll_seconds
            try:
                self._tend()
                self._say("slices", "cannot publish slices", ())
            except DriverError as error:
                self._say("slices", "cannot publish slices", (str(error),))
                pause = min(pause, _RETRY_SECONDS)
            except Exception:
                log.exception("upkeep failed")
            self.wake.wait(pause)

    def _tend(self) -> None:
        views = [view for gpu in self.nvml.gpus if (view := self._look_after(gpu))]
        if self.pools.synced and self.publisher.mirror.synced.is_set():
            views = [replace(view, policy=self.pools.policy(view.gpu)) for view in views]
            self.publisher.publish(lambda features: self._slices(views, features), self.pools.node())

    def _look_after(self, gpu: Gpu) -> GpuView | None:
        """None, so that it offers nothing, for a GPU that cannot be read."""
        try:
            with self.records.lock_gpus([gpu.uuid]):
                if self._is_due(gpu.uuid):
                    self._converge(gpu)
                return self.converger.look(gpu.uuid)
        except DriverError as error:
            self._say(gpu.name, "offers are limited", (f"nothing is offered: {error}",))
            return None

    def _is_due(self, uuid: str) -> bool:
        """At the start, and then with growing pauses for as long as something is left to undo."""
        if uuid in self._next_try and not self.records.load(uuid).has_cleanup_due:
            self._next_try[uuid] = (0, 0)
            return False
        due, pause = self._next_try.get(uuid, (0, 0))
        if time.monotonic() < due:
            return False
        pause = min(2 * pause or self.settings.poll_seconds, _LONGEST_CLEANUP_PAUSE_SECONDS)
        self._next_try[uuid] = (time.monotonic() + pause, pause)
        return True

    def _converge(self, gpu: Gpu) -> None:
        try:
            self.converger.converge([gpu.uuid])
        except (DriverError, OSError) as error:
            log.warning("cannot converge", gpu=gpu.name, reason=str(error))

    def _slices(self, views: list[GpuView], features: Features) -> list[Object]:
        layout = layout_for(features)
        offers = [offer_for(view, layout, self.switches.status(view.gpu.uuid)) for view in views]
        for offer in offers:
            self._say(offer.gpu.name, "offers are limited", offer.notes)
        if self._planned is None or self._planned[:2] != (offers, layout):
            slices = resource_slices(offers, layout, driver=self.settings.driver, node=self.settings.node)
            self._planned = (offers, layout, slices)
        return self._planned[2]

    def _say(self, subject: str, event: str, reasons: tuple[str, ...]) -> None:
        """Logs each reason once for as long as it holds."""
        for reason in reasons:
            if reason not in self._said.get(subject, ()):
                log.warning(event, subject=subject, reason=reason)
        self._said[subject] = reasons
