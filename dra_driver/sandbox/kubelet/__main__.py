import sys
import threading
import time
from pathlib import Path

from dra_driver.kube.api import SLICES, Api
from dra_driver.sandbox.kubelet.daemons import NodeDaemons, plugin_command, supervisor_command
from dra_driver.sandbox.kubelet.plugins import Plugins
from dra_driver.sandbox.kubelet.pods import Pods
from dra_driver.sandbox.paths import NodePaths, SandboxPaths
from dra_driver.system.logs import configure_logging
from dra_driver.system.service import stop_on_signal

_TICK_SECONDS = 0.1


def run(paths: SandboxPaths, node: NodePaths, daemons: NodeDaemons) -> None:
    configure_logging()
    stop = stop_on_signal()
    plugins = Plugins(node.registry)
    api = Api(paths.kubeconfig)
    wake = threading.Event()
    next_tick = 0.0
    # As the real one does at every start, since it cannot know which drivers will come back.
    api.request("DELETE", SLICES, query={"fieldSelector": f"spec.nodeName={node.name}"})
    try:
        daemons.keep_running()
        pods = Pods(api, node, plugins, wake.set)
        while not stop.is_set():
            wake.clear()
            if time.monotonic() >= next_tick:
                daemons.keep_running()
                plugins.discover()
                next_tick = time.monotonic() + _TICK_SECONDS
            pods.sync()
            wake.wait(_TICK_SECONDS)
    finally:
        daemons.stop()


def main(directory: str, name: str) -> None:
    paths = SandboxPaths(Path(directory))
    node = paths.node(name)
    commands = {
        paths.logs / f"{name}-plugin.log": plugin_command(node, str(paths.plugin_kubeconfig)),
        paths.logs / f"{name}-mps-supervisor.log": supervisor_command(node),
    }
    run(paths, node, NodeDaemons(commands))


if __name__ == "__main__":
    main(*sys.argv[1:])
