"""`dra-driver controller`"""

import json
from typing import Annotated

import typer

from dra_driver.cli import options
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.system.imports import lean_imports


def controller(
    *,
    namespace: Annotated[
        str, typer.Option(envvar="POD_NAMESPACE", help="That of the Secret, the ConfigMaps, the Lease and the account.")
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
    billing: Annotated[
        str | None, typer.Option(help="How the names of the ConfigMaps begin in which to store the bills.")
    ] = None,
    lease: Annotated[str, typer.Option(help="The Lease that elects the leading replica.")] = "gpu-dra-driver",
    usage_reader: Annotated[
        str, typer.Option(help="The service account with whose tokens it asks the plugins for usage.")
    ] = "gpu-dra-driver-usage-reader",
    translate: Annotated[
        str | None, typer.Option(metavar="JSON", help="Translate pods, with these of the chart's `translate` values.")
    ] = None,
    round_up_shares: options.RoundUpShares = False,
    pod_groups: Annotated[bool, typer.Option(help="Hold the pods of a PodGroup until enough of them fit.")] = True,
    driver_name: options.DriverName = DEFAULT_DRIVER,
    kubeconfig: options.Kubeconfig = None,
    address: options.Address = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The webhook's port.")] = 9443,
    probe_port: options.ProbePort = None,
    metrics_port: options.MetricsPort = None,
    metrics_host: options.MetricsHost = None,
    metrics_path: options.MetricsPath = "/metrics",
    log_format: options.LogFormat = "auto",
) -> None:
    """Keep each GPUPool's status and DeviceClass, refuse bad claim parameters, and translate, queue and steer pods."""
    with lean_imports():
        from dra_driver.controller.manager import ControllerSettings, run_controller
        from dra_driver.model.api.translation import TranslationSettings
        from dra_driver.model.common.decoding import decode
        from dra_driver.system.logs import configure_logging
        from dra_driver.system.service import stop_on_signal

    try:
        translation = decode(TranslationSettings, json.loads(translate)) if translate else None
    except (ValueError, InvalidError) as error:
        raise typer.BadParameter(str(error), param_hint="--translate") from None
    settings = ControllerSettings(
        namespace=namespace,
        driver=driver_name,
        kubeconfig=kubeconfig,
        secret=secret,
        webhook_configuration=webhook_configuration,
        pools=pools,
        history=history,
        billing=billing,
        lease=lease,
        usage_reader=usage_reader,
        translate=translation,
        round_up_shares=round_up_shares,
        pod_groups=pod_groups,
        webhook_address=(address, port),
        probe_address=(address, probe_port) if probe_port else None,
        metrics_address=None if metrics_port is None else (metrics_host or address, metrics_port),
        metrics_path=metrics_path,
    )
    configure_logging(log_format)
    run_controller(settings, stop_on_signal())
