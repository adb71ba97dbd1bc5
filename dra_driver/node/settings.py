"""How the plugin is set up on its node."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from dra_driver.gpu.driver_root import DriverRoot


@dataclass(frozen=True)
class Settings:
    node: str
    driver: str
    driver_root: DriverRoot
    state_directory: Path
    """The driver's directory among kubelet's plugins. It must have the same path on the host."""
    registry_directory: Path
    cdi_directory: Path
    kubeconfig: Path | None = None
    cdi_hook: str | None = None
    instance: str | None = None
    """Sets this plugin's sockets apart from those of the one that it replaces."""
    poll_seconds: float = 10

    @property
    def _suffix(self) -> str:
        return f"-{hashlib.sha256(self.instance.encode()).hexdigest()[:8]}" if self.instance else ""

    @property
    def dra_socket(self) -> Path:
        return self.state_directory / f"dra{self._suffix}.sock"

    @property
    def registration_socket(self) -> Path:
        return self.registry_directory / f"{self.driver}{self._suffix}-reg.sock"
