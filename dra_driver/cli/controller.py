"""`dra-driver controller`"""

import threading
from typing import Annotated

import typer

from dra_driver.cli.options import Address, DriverName, Kubeconfig, LogFormat, ProbePort
from dra_driver.model.names import DEFAULT_DRIVER


def controller(
    *,
    namespace: Annotated[str, typer.Option(envvar="POD_NAMESPACE", help="The namespace of the Secret.")],
    secret: Annotated[str, typer.Option(help="The Secret that holds the webhook's certificate.")],
    webhook_configuration: Annotated[
        str | None,
        typer.Option(help="Issue and renew the certificate, and have this ValidatingWebhookConfiguration trust it."),
    ] = None,
    driver_name: DriverName = DEFAULT_DRIVER,
    kubeconfig: Kubeconfig = None,
    address: Address = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The webhook's port.")] = 9443,
    probe_port: ProbePort = None,
    log_format: LogFormat = "auto",
) -> None:
    """Run the admission webhook, which refuses bad claim parameters when they are applied."""
    from dra_driver.controller.keeper import Keeper
    from dra_driver.controller.service import Controller
    from dra_driver.controller.webhook import Webhook
    from dra_driver.kube.api import Api
    from dra_driver.system.service import configure_logging, stop_on_signal

    configure_logging(log_format)
    wake = threading.Event()
    keeper = Keeper(Api(kubeconfig), wake.set, namespace=namespace, secret=secret, configuration=webhook_configuration)
    probe_address = (address, probe_port) if probe_port else None
    Controller(keeper, Webhook(driver_name), wake).run((address, port), probe_address, stop_on_signal())
