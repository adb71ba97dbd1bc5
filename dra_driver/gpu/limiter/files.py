"""The limiter's files on the node, laid out as a container sees them.

A tenant can write its ledger, and only a file system can bound a file. So each ledger has a tmpfs of its own under
`ledgers`, and the runtime mounts it over the one in the share's directory.
"""

import mmap
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from dra_driver.gpu.limiter.layout import built, ffi, offset_of, pack, pack_limits, set_limits, size_of, unpack_limits
from dra_driver.gpu.limiter.ledger import open_at_once
from dra_driver.model.common.errors import DriverError
from dra_driver.model.state.tenant import Allowance, Measurement, Tenant
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY, LIMITER_LIBRARY, PRELOAD_HOOK
from dra_driver.system import mounts
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.files import replace_file
from dra_driver.system.selinux import open_to_containers

# The root and the ledger. The kernel counts extended attributes against the rest, which is room for SELinux labels.
_LEDGER_INODES = 4
_FIFO = "measure"
_LOCK = "lock"


class LimiterFiles:
    def __init__(self, state_directory: Path, *, cap_ledgers: bool = False) -> None:
        """`cap_ledgers` applies to the ledgers that this object makes."""
        self.directory = state_directory / "limiter"
        self.shares = self.directory / "shares"
        self._ledgers = self.directory / "ledgers"
        self._cap_ledgers = cap_ledgers
        self._locks = Locks(state_directory / "locks")
        self._installed = False

    def ledger(self, name: str) -> Path:
        """The path of the ledger that the share's containers have mounted."""
        capped = self._ledgers / name
        return (capped if capped.exists() else self.shares / name) / "ledger"

    def provide(self, tenant: Tenant, neighbours: Iterable[str] = ()) -> None:
        """Can be repeated: running processes have the files mapped, so those that are right stay.

        `neighbours` are the names of the shares on its GPU, whose lock the caller holds.
        """
        if not (self._installed and self.shares.exists()):
            self._install()
        directory = self.shares / tenant.name
        directory.mkdir(exist_ok=True)
        directory.chmod(0o755)
        # Containers may have a ledger that was made without a cap, and all of a claim's must have the same.
        if self._cap_ledgers and (self._ledgers.joinpath(tenant.name).exists() or not (directory / "ledger").exists()):
            self._provide_capped_ledger(self._ledgers / tenant.name)
        _provide_ledger(directory)
        _provide_fifo(directory)
        present = self.tenant(tenant.name)
        if not present or present.device != tenant.device:
            self._provide_lock(tenant, neighbours)
            replace_file(directory / "limits", pack_limits(tenant))
        elif present != tenant:
            self.change(tenant, neighbours)

    def change(self, tenant: Tenant, neighbours: Iterable[str]) -> None:
        """In place, so that running processes follow. Raises OSError."""
        self._provide_lock(tenant, neighbours)
        size = size_of("share_limits")
        with open_at_once(self.shares / tenant.name / "limits", os.O_RDWR) as descriptor:
            os.posix_fallocate(descriptor, 0, size)  # an earlier release's is shorter
            with mmap.mmap(descriptor, size) as memory, ffi().from_buffer(memory) as raw:
                set_limits(ffi().cast("struct share_limits *", raw), tenant)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.shares / name)
        # Last, or a kill in between would leave what looks like a share that was made without a cap.
        with suppress(FileNotFoundError):
            mounts.unmount(self._ledgers / name)
            shutil.rmtree(self._ledgers / name)

    def names(self) -> list[str]:
        """Includes shares that are half made or half removed."""
        names: set[str] = set()
        for directory in (self.shares, self._ledgers):
            with suppress(FileNotFoundError):
                names.update(os.listdir(directory))
        return sorted(names)

    def tenant(self, name: str) -> Tenant | None:
        """None while it is being made or removed."""
        with suppress(OSError), open_at_once(self.shares / name / "limits", os.O_RDONLY) as descriptor:
            return unpack_limits(name, os.read(descriptor, size_of("share_limits")))
        return None

    def allow(self, name: str, allowance: Allowance | None, until_ns: int) -> None:
        """None withdraws it. A tenant whose file cannot be written goes on as it would without the plugin."""
        data = pack("share_allowance")
        if allowance:
            part = max(1, round(1000 * allowance.part))
            speed = max(1, round(1000 * allowance.speed))
            data = pack("share_allowance", permille=part, speed_permille=speed, until=until_ns)
        with suppress(OSError), open_at_once(self.shares / name / "limits", os.O_WRONLY) as descriptor:
            os.pwrite(descriptor, data, offset_of("share_limits", "allowance"))

    def tell_turn(self, name: str, **members: int) -> None:
        """Members of `struct share_turn`. A tenant whose file cannot be written goes on as without the plugin."""
        with suppress(OSError), open_at_once(self.shares / name / "limits", os.O_WRONLY) as descriptor:
            os.pwrite(descriptor, pack("share_turn", **members), offset_of("share_limits", "turn"))

    def open_requests(self, name: str) -> int:
        """A descriptor that is readable while the share's processes ask to be measured. Raises OSError."""
        _provide_fifo(self.shares / name)  # an earlier release made none
        # As a writer too, or it would be at its end whenever no process had it open.
        return os.open(self.shares / name / _FIFO, os.O_RDWR | os.O_NONBLOCK)

    def answer(self, name: str, measured: Measurement, began_ns: int) -> None:
        """The time goes last, since processes wait for it to change and then read the rest."""
        data = pack("share_measurement", **asdict(measured), began_at=began_ns)
        start = offset_of("share_limits", "measured")
        split = offset_of("share_measurement", "began_at")
        with suppress(OSError), open_at_once(self.shares / name / "limits", os.O_WRONLY) as descriptor:
            os.pwrite(descriptor, data[:split], start)
            os.pwrite(descriptor, data[split:], start + split)

    def _provide_lock(self, tenant: Tenant, neighbours: Iterable[str]) -> None:
        """The shares of a GPU have links to one file, which so goes with the last of them."""
        path = self.shares / tenant.name / _LOCK
        if not tenant.margin_mib or path.exists():
            return
        for name in neighbours:
            with suppress(FileNotFoundError):
                os.link(self.shares / name / _LOCK, path)
                return
        replace_file(path, b"")

    def _provide_capped_ledger(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            options = f"mode=755,size={size_of('share_ledger')},nr_inodes={_LEDGER_INODES}"
            mounts.mount_tmpfs(directory, "gpu-ledger", options)
        except OSError as error:
            raise DriverError(
                f"cannot mount a tmpfs for the share's ledger: {error.strerror}; "
                "run the plugin in a privileged container"
            ) from None
        _provide_ledger(directory)
        open_to_containers(directory / "ledger")

    def _install(self) -> None:
        """Files are replaced by a rename, so running containers keep the library that they have."""
        wanted = {
            LIMITER_LIBRARY: built(LIMITER_LIBRARY).read_bytes(),
            PRELOAD_HOOK: built(PRELOAD_HOOK).read_bytes(),
            "ld.so.preload": f"{LIMITER_DIRECTORY}/{LIMITER_LIBRARY}\n".encode(),
        }
        with self._locks.hold(["limiter"]):
            # Closed to the node's other users: ledgers are writable by all, and a tenant could make one setuid.
            self.directory.mkdir(mode=0o700, exist_ok=True)
            open_to_containers(self.directory)
            for name, content in wanted.items():
                path = self.directory / name
                if not path.exists() or path.read_bytes() != content:
                    replace_file(path, content, durable=True, mode=0o700 if name == PRELOAD_HOOK else 0o644)
            self.shares.mkdir(exist_ok=True)
        self._installed = True


def _provide_ledger(directory: Path) -> None:
    if not (directory / "ledger").exists():
        replace_file(directory / "ledger", bytes(size_of("share_ledger")), mode=0o666)


def _provide_fifo(directory: Path) -> None:
    """A read-only mount does not keep a container from writing into it."""
    with suppress(FileExistsError):
        os.mkfifo(directory / _FIFO)
    (directory / _FIFO).chmod(0o666)
