"""How the plugin is set up on its node."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from dra_driver.gpu.driver.root import DriverRoots
from dra_driver.model.kube.cluster import Version
from dra_driver.planning.gpu.policy import Defaults
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.system.serving.pages import Address


@dataclass(frozen=True)
class Settings:
    """The help of `dra-driver node` explains each of these."""

    node: str
    driver: str
    driver_roots: DriverRoots
    state_directory: Path
    """The driver's directory among kubelet's plugins. It must have the same path on the host."""
    registry_directory: Path
    cdi_directory: Path
    kubeconfig: Path | None = None
    cdi_hook: str | None = None
    instance: str | None = None
    """Sets this plugin's sockets apart from those of the one that it replaces."""
    poll_seconds: float = 10
    hang_seconds: float = 20
    ignored_xids: frozenset[int] = frozenset()
    pod_ip: str = "127.0.0.1"
    probe_address: Address | None = None
    metrics_address: Address | None = None
    metrics_path: str = "/metrics"
    defaults: Defaults = field(default_factory=Defaults)
    marks: tuple[str, ...] = ()
    scheduler_version: Version | None = None
    memory_quota: bool = False
    only_labelled: bool = False
    wait_for_fabric: bool = True
    cap_ledgers: bool = True
    check_limiter: bool = True
    startup_taint: str | None = None
    supervisor: tuple[str, str] | None = None
    """The namespace of the MPS supervisor's pod, and the revision that it should have."""

    @property
    def _suffix(self) -> str:
        return f"-{hashlib.sha256(self.instance.encode()).hexdigest()[:8]}" if self.instance else ""

    @property
    def pool_names(self) -> tuple[str, str]:
        """Those that claims on this node can have: this driver's own, and that of NVIDIA's."""
        return pool_names(self.node, self.driver)

    @property
    def spare_directory(self) -> Path:
        """Beside the CDI directory, and so in the node's /var/run."""
        return self.cdi_directory.parent / "gpu-dra-driver" / self.driver

    @property
    def dra_socket(self) -> Path:
        return self.state_directory / f"dra{self._suffix}.sock"

    @property
    def registration_socket(self) -> Path:
        return self.registry_directory / f"{self.driver}{self._suffix}-reg.sock"

    def instance_sockets(self) -> list[Path]:
        """Both sockets of each named instance of this driver, running or not. NVIDIA's are named otherwise."""
        suffix = "-" + "[0-9a-f]" * 8
        registrations = self.registry_directory.glob(f"{self.driver}{suffix}-reg.sock")
        return [*registrations, *self.state_directory.glob(f"dra{suffix}.sock")]
