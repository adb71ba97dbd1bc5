import sys
from pathlib import Path

from dra_driver.kube.api import Api
from dra_driver.sandbox.kubelet.daemons import NodeDaemons
from dra_driver.sandbox.kubelet.plugins import Plugins
from dra_driver.sandbox.kubelet.pods import Pods
from dra_driver.sandbox.paths import SandboxPaths
from dra_driver.system.service import configure_logging, stop_on_signal

_TICK_SECONDS = 0.1


def main(directory: str, name: str) -> None:
    configure_logging()
    stop = stop_on_signal()
    paths = SandboxPaths(Path(directory))
    node = paths.node(name)
    daemons, plugins = NodeDaemons(paths, node), Plugins(node.registry)
    try:
        daemons.keep_running()
        pods = Pods(Api(paths.kubeconfig), node, plugins)
        while not stop.wait(_TICK_SECONDS):
            daemons.keep_running()
            plugins.discover()
            pods.sync()
    finally:
        daemons.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
