"""What the plugin and the supervisor share: a directory layout, and one line of JSON each way.

A supervisor serves the plugins of later releases, so messages only grow. A new field has a default that means what its
absence meant, and no default ever changes.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_serializer

from dra_driver.model.common.errors import DriverError
from dra_driver.system.files import read_model

DaemonId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class OutdatedSupervisorError(DriverError):
    def __init__(self, fields: list[str]) -> None:
        super().__init__(
            f"this node's MPS supervisor is too old for {', '.join(fields)}; "
            "it is replaced once the node's MPS claims have ended, so let them end, or do without that setting"
        )


class _Message(BaseModel):
    """A reader ignores the fields that it does not know, unless the writer lists them in `required`."""

    model_config = ConfigDict(frozen=True, extra="ignore", cache_strings=False)

    FIRST_FIELDS: ClassVar[frozenset[str]]
    """Those that every supervisor knows."""
    OPTIONAL_FIELDS: ClassVar[frozenset[str]] = frozenset()
    """Later ones that a supervisor may ignore. Any other is required whenever it is set."""

    unsupported: tuple[str, ...] = Field(default=(), validation_alias="required", exclude=True)
    """The required fields that this release does not know."""

    @field_validator("unsupported")
    @classmethod
    def _unknown(cls, required: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in required if name not in cls.model_fields)

    @model_serializer
    def _serialize(self) -> dict[str, Any]:
        """Leaves out fields at their defaults, so that an older supervisor sees only those in use."""
        fields = self._in_use()
        required = self.required_fields()
        return fields | {"required": required} if required else fields

    def _in_use(self) -> dict[str, Any]:
        declared = type(self).model_fields
        return {name: value for name, value in self if name != "unsupported" and value != declared[name].default}

    def required_fields(self) -> list[str]:
        return sorted(self._in_use().keys() - self.FIRST_FIELDS - self.OPTIONAL_FIELDS)

    def first_fields(self) -> dict[str, Any]:
        """For the first release's supervisor, which refuses all others. Raises rather than leave out a required one."""
        if required := self.required_fields():
            raise OutdatedSupervisorError(required)
        return {
            name: value.first_fields() if isinstance(value, _Message) else value
            for name, value in self._in_use().items()
            if name in self.FIRST_FIELDS
        }

    def check_supported(self) -> None:
        if self.unsupported:
            raise OutdatedSupervisorError(list(self.unsupported))


class DaemonSpec(_Message):
    FIRST_FIELDS = frozenset({"uuids", "memory_limits_mib", "thread_percentage", "multi_user"})

    uuids: tuple[Annotated[str, Field(pattern=r"^(GPU|MIG)-[0-9A-Za-z/-]+$")], ...]
    memory_limits_mib: tuple[int | None, ...]
    thread_percentage: int | None = None
    multi_user: bool = False


class MpsRequest(_Message):
    """Asks for the daemon to run with `spec`. Without a spec, asks for its removal."""

    FIRST_FIELDS = frozenset({"id", "spec"})

    id: DaemonId
    spec: DaemonSpec | None = None


class MpsReply(BaseModel):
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
        return read_model(DaemonSpec, self.spec_file(daemon_id))

    def daemon_ids(self) -> frozenset[str]:
        """A daemon has its directory from before it starts until after it has ended."""
        return frozenset(path.name for path in self.daemons.glob("[0-9a-f]" * 16))
