"""Rolling a change of config out to each GPU as it falls idle."""

from collections.abc import Callable
from functools import partial

from dra_driver.kube.api import Api, ApiError
from dra_driver.kube.claims import allocated_gpus
from dra_driver.model.state.applied_config import AppliedConfig, SchedulerFeatures
from dra_driver.node.config.settings import Settings
from dra_driver.node.store.applied_configs import AppliedConfigStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.slices.offers import MigSwitchStatus, Offer
from dra_driver.planning.slices.rollout import AllocatedGpus, RolloutStage, changes_no_booking, offer_under, stage_of
from dra_driver.system.caches import Memo
from dra_driver.system.logs import log


class Rollout:
    """For the one thread that writes the slices. Any thread may call `on_release`."""

    def __init__(self, settings: Settings, api: Api, wake: Callable[[], object]) -> None:
        self._settings = settings
        self._api = api
        self._wake = wake
        self._store = AppliedConfigStore(settings.state_directory)
        self._allocated_gpus = partial(allocated_gpus, api, settings.node, settings.driver, settings.pool_names)
        self._allocated = AllocatedGpus()
        self._memo = Memo()
        self._stages: dict[str, RolloutStage] = {}
        self._quiet_from: dict[str, float] = {}

    def offer(self, view: GpuView, abilities: SchedulerFeatures, switch: MigSwitchStatus) -> Offer:
        """`view` has the policy that is wanted."""
        gpu = view.gpu
        wanted = self._memo.of(gpu.uuid, AppliedConfig, policy=view.policy, abilities=abilities)
        applied = self._store.load(gpu.uuid)
        is_harmless = applied is None or self._memo.of(gpu.uuid, changes_no_booking, applied, wanted, view, switch)
        stage = RolloutStage.READY if is_harmless else self._stage(view)
        if stage is RolloutStage.READY and applied != wanted and not self._store.save(gpu.uuid, wanted):
            stage = RolloutStage.BUSY
        if stage is not RolloutStage.CLOSING:
            self._quiet_from.pop(gpu.uuid, None)
        if stage is RolloutStage.READY or applied is None:
            self._stages.pop(gpu.uuid, None)
            return self._memo.of(gpu.uuid, offer_under, wanted, view, switch)
        self._stages[gpu.uuid] = stage
        still_counted = stage is RolloutStage.BUSY and abilities.covers(applied.abilities)
        return offer_under(applied, view, switch) if still_counted else Offer(gpu)

    def waits(self, uuid: str) -> bool:
        return uuid in self._stages

    def published(self) -> None:
        """The last offers now stand in the API server, so the pause of those that were withdrawn begins."""
        for uuid, stage in self._stages.items():
            if stage is RolloutStage.CLOSING:
                self._quiet_from.setdefault(uuid, self._api.clock.monotonic() + self._settings.poll_seconds)

    def on_release(self) -> None:
        """A claim has ended. Its GPU may be idle for only a moment."""
        if self._stages:
            self._wake()

    def _stage(self, view: GpuView) -> RolloutStage:
        now = self._api.clock.monotonic()
        quiet_from = self._quiet_from.get(view.gpu.uuid)
        if view.gpu.name in self._allocated.gpus:
            is_due = now >= self._allocated.began + self._settings.poll_seconds
        else:
            is_due = quiet_from is not None and self._allocated.began < quiet_from <= now
        if is_due and not view.record.claims:
            try:
                self._allocated = AllocatedGpus(now, self._allocated_gpus())
            except ApiError as error:
                log.warning("cannot tell whether a GPU is idle", gpu=view.gpu.name, reason=str(error))
                self._allocated = AllocatedGpus(self._allocated.began, self._allocated.gpus | {view.gpu.name})
        return stage_of(view, quiet_from, self._allocated)
