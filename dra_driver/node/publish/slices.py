"""From the node's GPUs and pools to its slices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dra_driver.kube.devices import DeviceWriter
from dra_driver.model.api.device import DETACHED, HELD
from dra_driver.model.api.maintenance.device_spec import NO_SPEC
from dra_driver.model.api.pool import GpuReport, NodeReport
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Features
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.mig_switches import MigSwitches
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.monitor.limiter_checker import LimiterChecker
from dra_driver.node.publish.rollout import Rollout
from dra_driver.node.status.collector import StatusCollector
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.gpu.limiter_check import with_limiter_check
from dra_driver.planning.gpu.policy import policy_for, pools_selecting
from dra_driver.planning.recovery.health import offer_despite
from dra_driver.planning.scheduling.nodes import kubelet_version
from dra_driver.planning.scheduling.scoring.order import Orders, in_order, next_orders
from dra_driver.planning.scheduling.scoring.partition_order import with_partitions_in_order
from dra_driver.planning.slices.notes import limitations
from dra_driver.planning.slices.offers import Offer, unhindered_offer, why_withheld
from dra_driver.planning.slices.resource_slices import resource_slices
from dra_driver.planning.slices.withholding import OfferedModes, offered_modes
from dra_driver.system.caches import Memo
from dra_driver.system.logs import Notices

_LIMITED = "offers are limited"


@dataclass
class SliceBuilder:
    settings: Settings
    cache: NodeCache
    rollout: Rollout
    switches: MigSwitches
    collector: StatusCollector
    devices: DeviceWriter

    def __post_init__(self) -> None:
        self._notices = Notices()
        self._orders: Orders = {}
        self._memo = Memo()
        self.offered: dict[str, OfferedModes] = {}
        """By UUID, as of the last slices."""

    def slices(
        self, results: Sequence[HealthResult], checker: LimiterChecker, closed: str | None, features: Features
    ) -> list[Object]:
        """`closed` is why the node offers nothing, if so."""
        kubelet = kubelet_version(self.cache.node())
        features = replace(features, stated_scheduler=self.settings.scheduler_version, kubelet=kubelet)
        settings = self.settings
        layout = layout_for(features)
        memo = self._memo.of
        labels, pools = self.cache.snapshot()
        abilities = layout.abilities
        held = self.devices.held()
        specs = self.devices.specs({each.view.gpu.uuid: each.view.gpu.name for each in results})
        offers = []
        reports = {}
        generations = dict[str, int]()
        offered = {}
        for result in results:
            gpu = result.view.gpu
            switch = self.switches.status(result.view.gpu.uuid)
            policy = memo(gpu.uuid, policy_for, gpu, labels, pools, settings.defaults)
            check = checker.check_of(gpu)
            view = replace(result.view, policy=with_limiter_check(policy, check), limiter_check=check)
            offer = self.rollout.offer(view, abilities, switch)
            # Its applied config lasts until it is idle, and until then only all of its offers can be withdrawn.
            if offer.is_shared and with_limiter_check(offer.policy, check).limiter_fails:
                offer = Offer(gpu)
            shut = closed or view.state.fabric_trouble
            cordon = specs.get(gpu.uuid, NO_SPEC).why_cordoned
            hold = cordon or (HELD if gpu.name in held else None)
            offer = offer_despite(offer, result.conditions, taints=layout.has_taints)
            offers.append(Offer(gpu) if shut or hold else offer)
            waits = self.rollout.waits(gpu.uuid)
            notes = memo(gpu.uuid, limitations, view, layout, switch)
            unhindered = memo(gpu.uuid, unhindered_offer, view, abilities, switch)
            withheld = None if waits else memo(gpu.uuid, why_withheld, view, unhindered, switch)
            withheld = shut or withheld
            notes = (withheld,) if withheld else notes
            offered[gpu.uuid] = memo(
                gpu.uuid, offered_modes, view, offers[-1], features, switch, result.conditions, withheld or hold, cordon
            )
            selecting = {pool.metadata.name: pool.metadata.generation for pool in pools_selecting(gpu, labels, pools)}
            if selecting:
                reports[gpu.name] = GpuReport(pools=tuple(selecting), limitations=notes, waits=waits)
                generations |= selecting
            overruled = (f"GPUPool {name} is ignored: {view.policy.pool} is older" for name in list(selecting)[1:])
            self._notices.say(_LIMITED, (*notes, *overruled), subject=gpu.name)
            waiting = ("its pool or the cluster has changed",) if waits else ()
            self._notices.say("offers change once the GPU is idle", waiting, subject=gpu.name)
        # A GPU that the plugin has let go of stays in its pool.
        present = {pool.metadata.name: pool.metadata.generation for pool in pools if pool.selects_node(labels)}
        for status in self.devices.published(other_than=offered.keys()):
            is_kept = status.state == DETACHED or specs.get(status.uuid, NO_SPEC).cordons
            if is_kept and status.pool and status.pool in present:
                reports.setdefault(status.name, GpuReport(pools=(status.pool,)))
                generations[status.pool] = present[status.pool]
        self.offered = offered
        limited = {it.view.gpu.product_name for it in results if offered[it.view.gpu.uuid].limiter_check}
        checker.offer([each for each in results if each.view.gpu.product_name in limited])
        report = NodeReport(generations=generations, gpus=reports)
        node = settings.node
        reordering = {pool.metadata.name for pool in pools if pool.spec.reorders_partitions}
        slices = memo(
            node,
            resource_slices,
            offers,
            layout,
            driver=settings.driver,
            node=node,
            marks=settings.marks,
            kubelet=kubelet,
            report=report,
            reorders_partitions=not reordering.isdisjoint(generations),
        )
        placements = {pool.metadata.name: pool.spec.placement for pool in pools if pool.spec.placement}
        statuses = [each.status for each in self.collector.latest.gpus]
        self._orders = next_orders(self._orders, statuses, placements)
        steered = with_partitions_in_order(slices, [each for each in statuses if each.pool in reordering])
        return [in_order(each, self._orders) for each in steered]
