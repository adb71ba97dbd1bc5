"""Options that several commands have."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer


def _check_driver_name(name: str) -> str:
    if len(name) > 59 or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*", name):
        raise typer.BadParameter("it must be a lower-case DNS name of at most 59 characters")
    return name


def _show_version(wanted: bool) -> None:
    if wanted:
        from dra_driver.cli.version import installed_version

        print(installed_version())
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")]
DriverName = Annotated[
    str, typer.Option(envvar="DRIVER_NAME", callback=_check_driver_name, help="The name of the DRA driver.")
]
Kubeconfig = Annotated[Path | None, typer.Option(envvar="KUBECONFIG", help="For use outside a pod.")]
PluginsDir = Annotated[Path, typer.Option(help="kubelet's plugins directory, at the same path as on the host.")]
PLUGINS = Path("/var/lib/kubelet/plugins")
LogFormat = Annotated[Literal["auto", "json", "console"], typer.Option(help="auto: JSON unless on a terminal.")]
Address = Annotated[str, typer.Option(envvar="POD_IP", help="The IP address to listen on.")]
ProbePort = Annotated[int | None, typer.Option(min=1, max=65535, help="Serve /livez and /readyz on this port.")]
MetricsPort = Annotated[
    int | None, typer.Option(min=0, max=65535, help="Serve metrics and usage by HTTPS on this port. 0 takes any.")
]
MetricsHost = Annotated[str | None, typer.Option(help="Serve those on this address, and not on --address.")]
MetricsPath = Annotated[str, typer.Option(help="The path of the metrics.")]
RoundUpShares = Annotated[
    bool,
    typer.Option("--round-up-shares", help="Give a whole GPU for a share that neither an amount nor a slot can serve."),
]
Gates = Annotated[
    str, typer.Option(metavar="all|none|GATE,...", help="Which of Kubernetes' optional DRA feature gates are on.")
]
Manifests = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Manifests, directories of them, or -.")]
Values = Annotated[Path | None, typer.Option(help="The chart's values, whose `translate` then holds here too.")]
UsesCluster = Annotated[
    bool, typer.Option("--cluster", help="Read the GPUs, pools, profiles, gates and settings from the cluster.")
]
ClusterKubeconfig = Annotated[str | None, typer.Option(metavar="FILE", help="For --cluster, which it implies.")]
ClusterContext = Annotated[str | None, typer.Option(metavar="NAME", help="For --cluster, which it implies.")]
Format = Literal["table", "json", "yaml"]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]

Nodes = Annotated[
    list[str],
    typer.Option(
        metavar="GPUS",
        help="A node's GPUs, such as h100:2,a100-40+mig:1. With +mig a GPU starts in MIG mode. "
        "Repeat it for more nodes.",
    ),
]
