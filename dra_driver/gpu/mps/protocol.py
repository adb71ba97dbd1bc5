"""What the plugin and the supervisor share: a directory layout, and one line of JSON each way."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

DaemonId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class DaemonSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    uuids: tuple[Annotated[str, Field(pattern=r"^(GPU|MIG)-[0-9A-Za-z/-]+$")], ...]
    memory_limits_mib: tuple[int | None, ...]
    thread_percentage: int | None = None
    multi_user: bool = False


class Request(BaseModel):
    """Have this daemon running with `spec`, or with none, gone."""

    model_config = ConfigDict(extra="forbid")

    id: DaemonId
    spec: DaemonSpec | None = None


class Reply(BaseModel):
    error: str | None = None


@dataclass(frozen=True)
class MpsPaths:
    state_directory: Path

    @property
    def socket(self) -> Path:
        return self.state_directory / "mps.sock"

    @property
    def daemons(self) -> Path:
        return self.state_directory / "mps"

    def daemon(self, daemon_id: str) -> Path:
        return self.daemons / daemon_id

    def client_directory(self, daemon_id: str) -> Path:
        """Holds the daemon's unprivileged socket and nothing else."""
        return self.daemon(daemon_id) / "client"

    def shm_directory(self, daemon_id: str) -> Path:
        return self.daemon(daemon_id) / "shm"

    def spec_file(self, daemon_id: str) -> Path:
        return self.daemon(daemon_id) / "spec.json"

    def confirmed_spec(self, daemon_id: str) -> DaemonSpec | None:
        """The settings that the daemon last confirmed."""
        try:
            return DaemonSpec.model_validate_json(self.spec_file(daemon_id).read_bytes())
        except (OSError, ValueError):
            return None

    def daemon_ids(self) -> frozenset[str]:
        """A daemon has its directory from before it starts until after it has ended."""
        return frozenset(path.name for path in self.daemons.glob("[0-9a-f]" * 16))
