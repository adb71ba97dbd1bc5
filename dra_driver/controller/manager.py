"""`dra-driver controller`: its parts, put together."""

import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dra_driver.controller.cache.billing import BillingStore
from dra_driver.controller.cache.cluster import ClusterCache
from dra_driver.controller.cache.demand import DemandCache
from dra_driver.controller.cache.history import HistoryStore
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.profiles import ProfileCache
from dra_driver.controller.cache.teams import TeamCache
from dra_driver.controller.cache.usage import UsageScraper
from dra_driver.controller.reconcilers.admissions import LINGER_SECONDS
from dra_driver.controller.reconcilers.maintenance import Maintenance
from dra_driver.controller.reconcilers.overruns import OverrunEvictor
from dra_driver.controller.reconcilers.pools import PoolReconciler
from dra_driver.controller.reconcilers.queue import PodQueue
from dra_driver.controller.reconcilers.steering import Steering
from dra_driver.controller.reconcilers.templates import TemplateReconciler
from dra_driver.controller.reconcilers.translation_events import TranslationEvents
from dra_driver.controller.webhooks.admission_context import AdmissionContext
from dra_driver.controller.webhooks.cert_rotator import CertRotator
from dra_driver.controller.webhooks.rollback_context import stored_state
from dra_driver.controller.webhooks.server import WebhookServer
from dra_driver.kube.api import Api, ApiError
from dra_driver.kube.authorizer import DelegatingAuthorizer
from dra_driver.kube.evictions import Pace
from dra_driver.kube.leader import LeaderElector
from dra_driver.model.api.history import HISTORY_PATH
from dra_driver.model.api.teams.admission import forget_admissions
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.api.usage import USAGE_PATH
from dra_driver.planning.maintenance.status import MAINTENANCE_METRICS
from dra_driver.planning.metrics.demand import DEMAND_METRICS
from dra_driver.planning.queueing.status import QUOTA_METRICS
from dra_driver.planning.status.pool_figures import POOL_METRICS
from dra_driver.system import heap
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.logs import log
from dra_driver.system.serving.metrics import Metrics
from dra_driver.system.serving.pages import Address, Pages
from dra_driver.system.serving.probes import Probes

_CHECK_SECONDS = 10
_HAND_OVER_SECONDS = 3
_TURN_SECONDS = 0.0002  # after each read and write, the webhook waits this long for a thread that is busy


@dataclass(frozen=True)
class ControllerSettings:
    """cli/controller.py describes each."""

    namespace: str
    driver: str
    kubeconfig: Path | None
    secret: str | None
    webhook_configuration: str | None
    pools: str | None
    history: str | None
    billing: str | None
    lease: str
    usage_reader: str
    translate: TranslationSettings | None
    round_up_shares: bool
    pod_groups: bool
    webhook_address: Address
    probe_address: Address | None
    metrics_address: Address | None
    metrics_path: str


def run_controller(settings: ControllerSettings, stop: threading.Event) -> None:
    heap.use_one_arena()
    sys.setswitchinterval(_TURN_SECONDS)
    api = Api(settings.kubeconfig)
    namespace = settings.namespace
    start = partial(supervise, stop=stop, clock=api.clock)

    inventory = Inventory(api, settings.driver)
    demand = DemandCache(api, inventory)
    history = HistoryStore(api, namespace, settings.history)
    billing = BillingStore(api, namespace, settings.billing)
    scraper = UsageScraper(api, inventory, history, billing, namespace, settings.usage_reader)
    pools = PoolReconciler(api, inventory, demand, scraper, billing, namespace, settings.pools)
    pace = Pace(api.clock)
    evictor = OverrunEvictor(api, inventory, scraper, pace)
    cluster = ClusterCache(api, inventory)
    steering = Steering(api, inventory, cluster)
    leaders_work = [evictor.is_enabled]
    elector = LeaderElector(api, namespace, settings.lease, lambda: any(is_wanted() for is_wanted in leaders_work))
    profiles = ProfileCache(api, history)
    translation = settings.translate or TranslationSettings(enabled=False)
    teams = TeamCache(api, inventory, translation) if settings.secret else None
    watched_profiles = profiles if teams and settings.translate else None
    maintenance = Maintenance(api, inventory, cluster, scraper, elector, pace, teams=teams, profiles=watched_profiles)
    leaders_work.append(maintenance.is_wanted)
    points = [pools.points, maintenance.points]

    inventory.start()
    demand.start()
    start("history store", history.run)
    start("billing store", billing.run)
    start("usage scraper", scraper.run)
    start("pool reconciler", pools.run)
    start("leader elector", elector.run)
    start("overrun evictor", partial(evictor.run, elector))
    start("steering", steering.run)
    leaders_workers = [start("maintenance", maintenance.run)]

    webhooks: AbstractContextManager[None] = nullcontext()
    readiness = []
    if settings.secret and teams:
        groups = settings.pod_groups
        context = AdmissionContext(
            api, inventory, cluster, teams, profiles, translation, settings.round_up_shares, groups
        )
        queue = PodQueue(api, inventory, cluster, teams, scraper, elector, pace, holds_groups=groups)
        leaders_work.append(queue.is_wanted)
        points.append(queue.points)
        templates = TemplateReconciler(api)
        stored = partial(stored_state, inventory, demand, cluster, teams, profiles)
        server = WebhookServer(
            settings.driver, context, demand.holders, stored, steering.is_ready, templates.make_ahead
        )
        rotator = CertRotator(api, server.use, namespace, settings.secret, settings.webhook_configuration)
        teams.start()
        leaders_workers.append(start("queue", queue.run))
        start("admission context", context.run)
        start("certificate rotator", rotator.run)
        if settings.translate:
            start("profile cache", profiles.run)
            start("template reconciler", templates.run)
            start("translation events", TranslationEvents(api).run)
        webhooks = server.serving(settings.webhook_address)
        readiness = [rotator.why_not_ready, context.why_not_ready]

    def why_not_ready() -> str | None:
        return next(filter(None, (check() for check in readiness)), None)

    descriptions = POOL_METRICS | DEMAND_METRICS | QUOTA_METRICS | MAINTENANCE_METRICS
    metrics = Metrics(descriptions, lambda: [it for each in points for it in each()])
    pages = {settings.metrics_path: metrics.page, USAGE_PATH: scraper.page, HISTORY_PATH: history.page}
    with (
        Pages(settings.metrics_address, pages, authorize=DelegatingAuthorizer(api).refusal),
        webhooks,
        Probes(settings.probe_address, why_not_ready, api.clock) as probes,
    ):
        while not api.clock.wait(stop, _CHECK_SECONDS):
            forget_admissions()
            heap.return_free_pages()
            probes.beat()
    _hand_over(leaders_workers, elector)
    log.info("stopped")
    billing.store()
    history.try_to_store()


def _hand_over(workers: Sequence[threading.Thread], elector: LeaderElector) -> None:
    """Otherwise pods would wait in each upgrade until the Lease runs out."""
    for worker in workers:
        worker.join(_HAND_OVER_SECONDS)
    if not any(worker.is_alive() for worker in workers):
        with suppress(ApiError):
            elector.resign(LINGER_SECONDS)
