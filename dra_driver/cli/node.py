"""The two commands that run on every GPU node."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dra_driver.cli.options import DriverName
from dra_driver.model.names import DEFAULT_DRIVER

_Root = Annotated[Path, typer.Option(envvar="DRIVER_ROOT", help="Where this process sees NVIDIA's driver.")]
_PluginsDir = Annotated[Path, typer.Option(help="kubelet's plugins directory, at the same path as on the host.")]
_LogFormat = Annotated[Literal["auto", "json", "console"], typer.Option(help="auto: JSON unless on a terminal.")]
_PLUGINS = Path("/var/lib/kubelet/plugins")


def node(
    *,
    node_name: Annotated[str, typer.Option(envvar="NODE_NAME", help="The name of this Node.")],
    driver_name: DriverName = DEFAULT_DRIVER,
    driver_root: _Root = Path("/"),
    host_driver_root: Annotated[
        Path | None, typer.Option(envvar="HOST_DRIVER_ROOT", help="The driver root's path on the host, if it differs.")
    ] = None,
    plugins_dir: _PluginsDir = _PLUGINS,
    registry_dir: Annotated[Path, typer.Option(help="Where kubelet looks for plugins.")] = Path(
        "/var/lib/kubelet/plugins_registry"
    ),
    cdi_dir: Annotated[Path, typer.Option(help="Where the container runtime reads CDI specs.")] = Path("/var/run/cdi"),
    cdi_hook: Annotated[
        str | None, typer.Option(help="The host's nvidia-cdi-hook, if it is not under the driver root.")
    ] = None,
    kubeconfig: Annotated[Path | None, typer.Option(envvar="KUBECONFIG", help="For use outside a pod.")] = None,
    instance: Annotated[
        str | None, typer.Option(envvar="POD_UID", help="A unique name, so that two plugins can overlap in an upgrade.")
    ] = None,
    poll_seconds: Annotated[float, typer.Option(min=0.1, help="How often to look for changes to the GPUs.")] = 10,
    log_format: _LogFormat = "auto",
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log debugging detail too.")] = False,
) -> None:
    """Run the kubelet plugin: publish this node's GPUs and prepare claims on them."""
    from dra_driver.gpu.driver_root import DriverRoot
    from dra_driver.node.plugin import run_plugin
    from dra_driver.node.settings import Settings
    from dra_driver.system.service import configure_logging, stop_on_signal

    configure_logging(log_format, verbose=verbose)
    settings = Settings(
        node=node_name,
        driver=driver_name,
        driver_root=DriverRoot(driver_root.absolute(), (host_driver_root or driver_root).absolute()),
        state_directory=plugins_dir.absolute() / driver_name,
        registry_directory=registry_dir.absolute(),
        cdi_directory=cdi_dir.absolute(),
        kubeconfig=kubeconfig,
        cdi_hook=cdi_hook,
        instance=instance,
        poll_seconds=poll_seconds,
    )
    run_plugin(settings, stop_on_signal())


def mps_supervisor(
    *,
    driver_name: DriverName = DEFAULT_DRIVER,
    driver_root: _Root = Path("/"),
    plugins_dir: _PluginsDir = _PLUGINS,
    private_shm: Annotated[
        bool, typer.Option(help="Give each daemon and its clients a /dev/shm of their own. Needs root; GPUs need it.")
    ] = True,
    log_format: _LogFormat = "auto",
) -> None:
    """Run the MPS daemons of this node's claims, so that they outlive the plugin."""
    from dra_driver.gpu.driver_root import DriverRoot
    from dra_driver.gpu.mps.protocol import MpsPaths
    from dra_driver.gpu.mps.supervisor import Supervisor
    from dra_driver.system.service import configure_logging, stop_on_signal

    configure_logging(log_format)
    root = DriverRoot(driver_root.absolute(), driver_root.absolute())
    Supervisor(MpsPaths(plugins_dir.absolute() / driver_name), root, private_shm=private_shm).run(stop_on_signal())
