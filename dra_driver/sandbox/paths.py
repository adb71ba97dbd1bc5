"""Where a sandbox keeps things."""

from pathlib import Path

from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.system.native import built_beside


def asset(name: str) -> Path:
    """What the package's build puts beside the sandbox: the compiled simulator and the driver's manifests."""
    return built_beside(__file__, name)


class NodePaths:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = root.name
        self.kubelet = f"{root.name}-kubelet"  # its name among the sandbox's processes
        self.driver_root = root / "driver"
        self.run = root / "var/run"  # a tmpfs on a real node
        self.cdi = self.run / "cdi"
        self.plugins = root / "var/lib/kubelet/plugins"
        self.state = self.plugins / DEFAULT_DRIVER
        self.registry = root / "var/lib/kubelet/plugins_registry"
        self.pods = root / "var/lib/kubelet/pods"
        self.checkpoint = root / "var/lib/kubelet/claims"


class SandboxPaths:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.kubeconfig = root / "kubeconfig"
        self.kubectl = root / "bin/kubectl"
        self.control_plane = root / "control-plane"
        self.plugin_kubeconfig = self.control_plane / "plugin.kubeconfig"
        self.logs = root / "logs"
        self.processes = root / "processes"
        self.entries = [self.kubeconfig, root / "bin", self.control_plane, self.logs, self.processes, root / "nodes"]
        self.marker = root / ".gpu-dra-sandbox"  # shows that those entries are a sandbox's to replace

    def node(self, name: str) -> NodePaths:
        return NodePaths(self.root / "nodes" / name)

    def nodes(self) -> list[NodePaths]:
        self.require()
        return [NodePaths(path) for path in sorted(self.root.glob("nodes/*"), key=lambda p: (len(p.name), p.name))]

    def require(self) -> None:
        if not self.marker.exists():
            raise DriverError(f"there is no sandbox in {self.root}; start one with `dra-driver sandbox up`")
