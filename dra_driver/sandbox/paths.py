"""Where a sandbox keeps things."""

from dataclasses import dataclass
from pathlib import Path

from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import DEFAULT_DRIVER


@dataclass(frozen=True)
class NodePaths:
    root: Path

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def kubelet(self) -> str:
        """The name of its kubelet among the sandbox's processes."""
        return f"{self.name}-kubelet"

    @property
    def driver_root(self) -> Path:
        return self.root / "driver"

    @property
    def run(self) -> Path:
        """A tmpfs on a real node."""
        return self.root / "var/run"

    @property
    def cdi(self) -> Path:
        return self.run / "cdi"

    @property
    def plugins(self) -> Path:
        return self.root / "var/lib/kubelet/plugins"

    @property
    def state(self) -> Path:
        return self.plugins / DEFAULT_DRIVER

    @property
    def registry(self) -> Path:
        return self.root / "var/lib/kubelet/plugins_registry"

    @property
    def pods(self) -> Path:
        return self.root / "var/lib/kubelet/pods"

    @property
    def checkpoint(self) -> Path:
        """The claims that kubelet holds."""
        return self.root / "var/lib/kubelet/claims"


@dataclass(frozen=True)
class SandboxPaths:
    root: Path

    @property
    def marker(self) -> Path:
        """Shows that the entries below are a sandbox's to replace."""
        return self.root / ".gpu-dra-sandbox"

    @property
    def entries(self) -> list[Path]:
        return [
            self.kubeconfig,
            self.kubectl.parent,
            self.control_plane,
            self.logs,
            self.processes,
            self.root / "nodes",
        ]

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def plugin_kubeconfig(self) -> Path:
        return self.control_plane / "plugin.kubeconfig"

    @property
    def kubectl(self) -> Path:
        return self.root / "bin/kubectl"

    @property
    def control_plane(self) -> Path:
        return self.root / "control-plane"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def processes(self) -> Path:
        return self.root / "processes"

    def node(self, name: str) -> NodePaths:
        return NodePaths(self.root / "nodes" / name)

    def nodes(self) -> list[NodePaths]:
        self.require()
        return [NodePaths(path) for path in sorted(self.root.glob("nodes/*"), key=lambda p: (len(p.name), p.name))]

    def require(self) -> None:
        if not self.marker.exists():
            raise DriverError(f"there is no sandbox in {self.root}; start one with `dra-driver sandbox up`")
