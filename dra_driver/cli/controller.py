"""`dra-driver controller`"""

import json
import threading
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from dra_driver.cli.options import (
    Address,
    DriverName,
    Kubeconfig,
    LogFormat,
    MetricsHost,
    MetricsPath,
    MetricsPort,
    ProbePort,
    RoundUpShares,
)
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.names import DEFAULT_DRIVER

if TYPE_CHECKING:
    from dra_driver.model.api.translation import TranslationSettings


def controller(
    *,
    namespace: Annotated[
        str, typer.Option(envvar="POD_NAMESPACE", help="That of the Secret, the ConfigMaps and the account.")
    ],
    secret: Annotated[
        str | None, typer.Option(help="The Secret that holds the webhook's certificate. No webhook if absent.")
    ] = None,
    webhook_configuration: Annotated[
        str | None,
        typer.Option(
            help="Issue and renew the certificate, and have the webhook configurations of this name trust it."
        ),
    ] = None,
    pools: Annotated[str | None, typer.Option(help="A ConfigMap of GPUPools to keep: specs in JSON, by name.")] = None,
    history: Annotated[str | None, typer.Option(help="A ConfigMap in which to store what workloads use.")] = None,
    usage_reader: Annotated[
        str, typer.Option(help="The service account with whose tokens it asks the plugins for usage.")
    ] = "gpu-dra-driver-usage-reader",
    translate: Annotated[
        str | None, typer.Option(metavar="JSON", help="Translate pods, with these of the chart's `translate` values.")
    ] = None,
    round_up_shares: RoundUpShares = False,
    driver_name: DriverName = DEFAULT_DRIVER,
    kubeconfig: Kubeconfig = None,
    address: Address = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The webhook's port.")] = 9443,
    probe_port: ProbePort = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = None,
    metrics_path: MetricsPath = "/metrics",
    log_format: LogFormat = "auto",
) -> None:
    """Keep each GPUPool's status and DeviceClass, refuse bad claim parameters, and translate and steer pods."""
    from dra_driver.controller.cache.demand import DemandCache
    from dra_driver.controller.cache.history import HistoryStore
    from dra_driver.controller.cache.inventory import Inventory
    from dra_driver.controller.cache.profiles import Profiles
    from dra_driver.controller.cache.usage import UsageScraper
    from dra_driver.controller.manager import Admission, run_controller
    from dra_driver.controller.reconcilers.evictions import Evictions
    from dra_driver.controller.reconcilers.pools import PoolReconciler
    from dra_driver.controller.reconcilers.steering import Steering
    from dra_driver.controller.reconcilers.templates import TemplateReconciler
    from dra_driver.controller.reconcilers.translation_events import TranslationEvents
    from dra_driver.controller.webhooks.admission_context import AdmissionContext
    from dra_driver.controller.webhooks.cert_rotator import CertRotator
    from dra_driver.controller.webhooks.server import Webhook
    from dra_driver.kube.api import Api
    from dra_driver.kube.authorizer import DelegatingAuthorizer
    from dra_driver.kube.tokens import request_token
    from dra_driver.model.api.history import HISTORY_PATH
    from dra_driver.model.api.usage import USAGE_PATH
    from dra_driver.system.service import configure_logging, stop_on_signal
    from dra_driver.system.serving.pages import Pages

    configure_logging(log_format)
    api = Api(kubeconfig)
    wake = threading.Event()
    admission = None
    inventory = Inventory(api, driver_name)
    demand = DemandCache(api, inventory, driver_name)
    historian = HistoryStore(api, (namespace, history) if history else None)
    gatherer = UsageScraper(inventory.gpus, historian.observe, partial(request_token, api, namespace, usage_reader))
    pool_keeper = PoolReconciler(api, inventory, demand, gatherer, driver_name, (namespace, pools) if pools else None)
    steering = Steering(api, inventory, driver_name)
    workers = [pool_keeper.run, gatherer.run, historian.run, steering.run, Evictions(api, inventory, gatherer).run]
    if secret:
        profiles = Profiles(api, historian)
        context = AdmissionContext(
            api,
            inventory,
            profiles,
            _settings(translate or "{}"),
            driver=driver_name,
            namespace=namespace,
            round_up_shares=round_up_shares,
        )
        workers.append(context.run)
        if translate:
            workers += [profiles.run, TemplateReconciler(api).run, TranslationEvents(api).run]
        names = {"namespace": namespace, "secret": secret}
        keeper = CertRotator(api, wake.set, **names, configuration=webhook_configuration)
        admission = Admission(keeper, Webhook(driver_name, context, demand.holders, steering.is_ready), (address, port))
    inventory.start()
    demand.start()
    pages = {metrics_path: pool_keeper.metrics().page, USAGE_PATH: gatherer.page, HISTORY_PATH: historian.page}
    metrics_address = None if metrics_port is None else (metrics_host or address, metrics_port)
    with Pages(metrics_address, pages, authorize=DelegatingAuthorizer(api).refusal):
        run_controller(workers, admission, (address, probe_port) if probe_port else None, wake, stop_on_signal())
    historian.try_to_store()


def _settings(text: str) -> "TranslationSettings":
    from dra_driver.model.api.translation import TranslationSettings
    from dra_driver.model.common.decoding import decode

    try:
        return decode(TranslationSettings, json.loads(text))
    except (ValueError, InvalidError) as error:
        raise typer.BadParameter(str(error), param_hint="--translate") from None
