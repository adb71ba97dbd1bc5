"""`dra-driver controller`"""

import threading
from typing import Annotated

import typer

from dra_driver.cli.options import Address, DriverName, Kubeconfig, LogFormat, MetricsPath, MetricsPort, ProbePort
from dra_driver.model.names import DEFAULT_DRIVER


def controller(
    *,
    namespace: Annotated[str, typer.Option(envvar="POD_NAMESPACE", help="That of the Secret and the ConfigMap.")],
    secret: Annotated[
        str | None, typer.Option(help="The Secret that holds the webhook's certificate. No webhook if absent.")
    ] = None,
    webhook_configuration: Annotated[
        str | None,
        typer.Option(help="Issue and renew the certificate, and have this ValidatingWebhookConfiguration trust it."),
    ] = None,
    pools: Annotated[str | None, typer.Option(help="A ConfigMap of GPUPools to keep: specs in JSON, by name.")] = None,
    driver_name: DriverName = DEFAULT_DRIVER,
    kubeconfig: Kubeconfig = None,
    address: Address = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The webhook's port.")] = 9443,
    probe_port: ProbePort = None,
    metrics_port: MetricsPort = None,
    metrics_path: MetricsPath = "/metrics",
    log_format: LogFormat = "auto",
) -> None:
    """Keep each GPUPool's status and DeviceClass, and refuse bad claim parameters when they are applied."""
    from dra_driver.controller.keeper import Keeper
    from dra_driver.controller.pools import PoolKeeper
    from dra_driver.controller.service import Admission, run_controller
    from dra_driver.controller.webhook import Webhook
    from dra_driver.kube.api import Api
    from dra_driver.system.service import configure_logging, stop_on_signal

    configure_logging(log_format)
    api, wake, admission = Api(kubeconfig), threading.Event(), None
    if secret:
        keeper = Keeper(api, wake.set, namespace=namespace, secret=secret, configuration=webhook_configuration)
        admission = Admission(keeper, Webhook(driver_name), (address, port))
    pool_keeper = PoolKeeper(api, driver_name, (namespace, pools) if pools else None)
    with pool_keeper.pages(None if metrics_port is None else (address, metrics_port), metrics_path):
        run_controller(pool_keeper, admission, (address, probe_port) if probe_port else None, wake, stop_on_signal())
