"""The limiter's files on the node, laid out as a container sees them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from dra_driver.gpu.limiter.layout import built, offset_of, pack, pack_limits, size_of, unpack_limits
from dra_driver.gpu.limiter.ledger import open_at_once
from dra_driver.model.tenant import Allowance, Tenant
from dra_driver.planning.cdi import LIMITER_DIRECTORY, LIMITER_LIBRARY
from dra_driver.system.files import replace_file
from dra_driver.system.locks import Locks

_SELINUX = "security.selinux"


class LimiterFiles:
    def __init__(self, state_directory: Path) -> None:
        self.directory = state_directory / "limiter"
        self.shares = self.directory / "shares"
        self._locks = Locks(state_directory / "locks")
        self._installed = False

    def ledger(self, name: str) -> Path:
        return self.shares / name / "ledger"

    def provide(self, tenant: Tenant) -> None:
        """Can be repeated: running processes have the files mapped, so those that are right stay."""
        if not (self._installed and self.shares.exists()):
            self._install()
        directory = self.shares / tenant.name
        directory.mkdir(exist_ok=True)
        directory.chmod(0o755)
        if not self.ledger(tenant.name).exists():
            replace_file(self.ledger(tenant.name), bytes(size_of("share_ledger")), mode=0o666)
        if self.tenant(tenant.name) != tenant:
            replace_file(directory / "limits", pack_limits(tenant))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.shares / name)

    def names(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(os.listdir(self.shares))
        return []

    def tenant(self, name: str) -> Tenant | None:
        """None while it is being made or removed."""
        with suppress(OSError), open_at_once(self.shares / name / "limits", os.O_RDONLY) as descriptor:
            return unpack_limits(name, os.read(descriptor, size_of("share_limits")))
        return None

    def allow(self, name: str, allowance: Allowance, until_ns: int) -> None:
        """A tenant whose file cannot be written falls back to what it booked."""
        part, speed = (max(1, round(1000 * amount)) for amount in (allowance.part, allowance.speed))
        data = pack("share_allowance", permille=part, speed_permille=speed, until=until_ns)
        with suppress(OSError), open_at_once(self.shares / name / "limits", os.O_WRONLY) as descriptor:
            os.pwrite(descriptor, data, offset_of("share_limits", "allowance"))

    def _install(self) -> None:
        """By renaming, so that running containers keep the library that they have."""
        wanted = {
            LIMITER_LIBRARY: built(LIMITER_LIBRARY).read_bytes(),
            "ld.so.preload": f"{LIMITER_DIRECTORY}/{LIMITER_LIBRARY}\n".encode(),
        }
        with self._locks.hold(["limiter"]):
            # Closed to the node's other users: ledgers are writable by all, and a tenant could make one setuid.
            self.directory.mkdir(mode=0o700, exist_ok=True)
            _open_to_containers(self.directory)
            for name, content in wanted.items():
                path = self.directory / name
                if not path.exists() or path.read_bytes() != content:
                    replace_file(path, content, durable=True)
            self.shares.mkdir(exist_ok=True)
        self._installed = True


def _open_to_containers(directory: Path) -> None:
    """Under SELinux, what is made in it inherits the label. Elsewhere there is none to change."""
    with suppress(OSError):
        os.getxattr(directory, _SELINUX)
        os.setxattr(directory, _SELINUX, b"system_u:object_r:container_file_t:s0")
