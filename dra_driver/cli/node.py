"""The two commands that run on every GPU node."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dra_driver.cli import options
from dra_driver.model.common.names import DEFAULT_DRIVER, SERVE_LABEL
from dra_driver.system.imports import lean_imports

if TYPE_CHECKING:
    from dra_driver.gpu.driver.root import DriverRoots

Root = Annotated[
    Path | None, typer.Option(envvar="DRIVER_ROOT", help="Where this process sees NVIDIA's driver. Sought if absent.")
]
HostRoot = Annotated[Path, typer.Option(help="Where this process sees the host's root, in which the driver is sought.")]
_RootOnHost = Annotated[
    Path | None, typer.Option(envvar="HOST_DRIVER_ROOT", help="The driver root's path on the host.")
]


def driver_roots(seen_at: Path | None, host: Path, on_host: Path | None) -> "DriverRoots":
    from dra_driver.gpu.driver.root import DriverRoot, DriverRoots

    if seen_at:
        return DriverRoots((DriverRoot(seen_at.absolute(), (on_host or seen_at).absolute(), host.absolute()),))
    return DriverRoots.on_host(host.absolute(), on_host and on_host.absolute())


def _check_marks(marks: list[str] | None) -> list[str] | None:
    if not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,31}", mark) for mark in marks or ()):
        raise typer.BadParameter("an attribute's name is a C identifier of at most 32 characters")
    return marks


def _consumable_shares(text: str) -> str | int | None:
    from dra_driver.model.api.pool import parse_consumable_shares

    try:
        return None if text in ("", "disabled") else parse_consumable_shares(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--consumable-shares") from None


def _xids(text: str) -> frozenset[int]:
    numbers = text.replace(",", " ").split()
    if not all(re.fullmatch(r"[0-9]{1,4}", number) for number in numbers):
        raise typer.BadParameter("write numbers with commas between, such as 63,94", param_hint="--ignore-xids")
    return frozenset(map(int, numbers))


def node(
    *,
    node_name: Annotated[str, typer.Option(envvar="NODE_NAME", help="The name of this Node.")],
    driver_name: options.DriverName = DEFAULT_DRIVER,
    driver_root: Root = None,
    host_root: HostRoot = Path("/"),
    host_driver_root: _RootOnHost = None,
    plugins_dir: options.PluginsDir = options.PLUGINS,
    registry_dir: Annotated[Path, typer.Option(help="Where kubelet looks for plugins.")] = Path(
        "/var/lib/kubelet/plugins_registry"
    ),
    cdi_dir: Annotated[Path, typer.Option(help="Where the container runtime reads CDI specs.")] = Path("/var/run/cdi"),
    cdi_hook: Annotated[
        str | None, typer.Option(help="The host's nvidia-cdi-hook, if it is in no usual place.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    instance: Annotated[
        str | None, typer.Option(envvar="POD_UID", help="A unique name, so that two plugins can overlap in an upgrade.")
    ] = None,
    poll_seconds: Annotated[
        float, typer.Option(min=0.1, max=60, help="How often to look for changes to the GPUs, and for other drivers.")
    ] = 10,
    hang_seconds: Annotated[
        float, typer.Option(min=0.1, help="How long a call to NVIDIA's driver may take before its GPU counts as hung.")
    ] = 20,
    ignore_xids: Annotated[
        str, typer.Option(envvar="ADDITIONAL_XIDS_TO_IGNORE", metavar="N,N", help="More XIDs that taint nothing.")
    ] = "",
    switch_mig_mode: Annotated[
        bool,
        typer.Option("--switch-mig-mode", help="Give GPUs that no GPUPool selects the modes Whole and MIG."),
    ] = False,
    consumable_shares: Annotated[
        str,
        typer.Option(metavar="memory|unlimited|N", help="For GPUs that no GPUPool selects, as in a GPUPool."),
    ] = "",
    scheduler_version: Annotated[
        str,
        typer.Option(envvar="SCHEDULER_VERSION", metavar="1.36.3", help="The version of the oldest kube-scheduler."),
    ] = "",
    mark: Annotated[
        list[str] | None, typer.Option(callback=_check_marks, help="An attribute to set to true on every device.")
    ] = None,
    memory_quota: Annotated[
        bool, typer.Option("--memory-quota", help="Have the Node list the resource by which GPU memory has a quota.")
    ] = False,
    only_labelled: Annotated[
        bool, typer.Option("--only-labelled", help=f"Serve the Node only while it is labelled {SERVE_LABEL}=true.")
    ] = False,
    wait_for_fabric: Annotated[bool, typer.Option(help="Offer no GPU until its NVSwitch fabric is ready.")] = True,
    cap_ledgers: Annotated[
        bool, typer.Option(help="Give each share's ledger a tmpfs of its size, which it cannot outgrow. Needs root.")
    ] = True,
    check_limiter: Annotated[
        bool,
        typer.Option(
            envvar="CHECK_LIMITER", help="Try the limiter on an idle GPU of each model, and measure a context."
        ),
    ] = True,
    startup_taint: Annotated[
        str | None, typer.Option(metavar="KEY", help="A taint to remove from the Node once it offers something.")
    ] = None,
    supervisor: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="NAMESPACE REVISION", help="Once it is idle, delete a supervisor's pod of another revision."
        ),
    ] = None,
    address: options.Address = "127.0.0.1",
    probe_port: options.ProbePort = None,
    metrics_port: options.MetricsPort = None,
    metrics_host: options.MetricsHost = None,
    metrics_path: options.MetricsPath = "/metrics",
    log_format: options.LogFormat = "auto",
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log debugging detail too.")] = False,
) -> None:
    """Run the kubelet plugin: publish this node's GPUs and prepare claims on them."""
    with lean_imports():
        from dra_driver.model.kube.cluster import parse_version
        from dra_driver.node.config.settings import Settings
        from dra_driver.node.plugin import NodePlugin
        from dra_driver.planning.gpu.policy import Defaults
        from dra_driver.system.logs import configure_logging
        from dra_driver.system.service import start_afresh, stop_on_signal, without_finalizing

    configure_logging(log_format, verbose=verbose)
    settings = Settings(
        node=node_name,
        driver=driver_name,
        driver_roots=driver_roots(driver_root, host_root, host_driver_root),
        state_directory=plugins_dir.absolute() / driver_name,
        registry_directory=registry_dir.absolute(),
        cdi_directory=cdi_dir.absolute(),
        kubeconfig=kubeconfig,
        cdi_hook=cdi_hook,
        instance=instance,
        poll_seconds=poll_seconds,
        hang_seconds=hang_seconds,
        ignored_xids=_xids(ignore_xids),
        pod_ip=address,
        probe_address=(address, probe_port) if probe_port else None,
        metrics_address=None if metrics_port is None else (metrics_host or address, metrics_port),
        metrics_path=metrics_path,
        defaults=Defaults(switch_mig_mode, _consumable_shares(consumable_shares)),
        marks=tuple(mark or ()),
        scheduler_version=parse_version(scheduler_version) if scheduler_version else None,
        memory_quota=memory_quota,
        only_labelled=only_labelled,
        wait_for_fabric=wait_for_fabric,
        cap_ledgers=cap_ledgers,
        check_limiter=check_limiter,
        startup_taint=startup_taint,
        supervisor=supervisor,
    )
    with without_finalizing():
        if NodePlugin(settings, stop_on_signal()).run():
            start_afresh()


def mps_supervisor(
    *,
    driver_name: options.DriverName = DEFAULT_DRIVER,
    driver_root: Root = None,
    host_root: HostRoot = Path("/"),
    host_driver_root: _RootOnHost = None,
    plugins_dir: options.PluginsDir = options.PLUGINS,
    private_shm: Annotated[
        bool, typer.Option(help="Give each daemon and its clients a /dev/shm of their own. Needs root; GPUs need it.")
    ] = True,
    address: options.Address = "127.0.0.1",
    probe_port: options.ProbePort = None,
    log_format: options.LogFormat = "auto",
) -> None:
    """Run the MPS daemons of this node's claims, so that they outlive the plugin."""
    with lean_imports():
        from dra_driver.gpu.mps.protocol import MpsPaths
        from dra_driver.gpu.mps.supervisor import Supervisor
        from dra_driver.system.logs import configure_logging
        from dra_driver.system.service import stop_on_signal

    configure_logging(log_format)
    roots = driver_roots(driver_root, host_root, host_driver_root)
    supervisor = Supervisor(MpsPaths(plugins_dir.absolute() / driver_name), roots, private_shm=private_shm)
    supervisor.run(stop_on_signal(), (address, probe_port) if probe_port else None)
