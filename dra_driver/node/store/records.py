"""GPU records on disk: one small file each, which exists only while there is something to remember.

Each has a spare on another file system, which need last only as long as the boot does.
"""

import errno
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from dra_driver.model.api.device import CANNOT_WRITE
from dra_driver.model.common.errors import DriverError
from dra_driver.model.state.record import GpuRecord
from dra_driver.node.config.settings import Settings
from dra_driver.node.store.record_text import NewerFormatError, RecordText
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.files import discard_draft, read_file, remove_file, replace_file
from dra_driver.system.logs import log

_CORRUPTION = (errno.EIO, errno.EBADMSG, errno.EUCLEAN)


class DamagedRecordError(DriverError):
    pass


def _log_warning(reason: str, message: str) -> None:
    log.warning(reason, message=message)


def _read(path: str, text: RecordText) -> GpuRecord | None:
    try:
        return text.parse(read_file(path))
    except FileNotFoundError:
        return None
    except NewerFormatError:
        raise DriverError(
            f"the record {path} was written by a newer release of the driver; go back to that one"
        ) from None
    except (ValueError, RecursionError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _CORRUPTION:
            raise
        raise DamagedRecordError(f"the record {path} is damaged; the plugin is about to rebuild it") from None


def stored_records(state_directory: Path) -> list[GpuRecord]:
    """Takes no lock and changes nothing."""
    return list(filter(None, (_read(str(path), RecordText()) for path in state_directory.glob("gpus/*.json"))))


class RecordStore:
    """Loading and saving need the GPU's lock."""

    def __init__(self, settings: Settings, report: Callable[[str, str], object] = _log_warning) -> None:
        self._directory = settings.state_directory / "gpus"
        self._directory.mkdir(parents=True, exist_ok=True)
        self._spares = settings.spare_directory
        self._locks = Locks(settings.state_directory / "locks")
        self._report = report
        self._texts = defaultdict[str, RecordText](RecordText)
        self.empty = GpuRecord(boot_id=settings.driver_roots.boot_id())

    def lock_claim(self, uid: str) -> AbstractContextManager[None]:
        """Taken before any GPU's lock."""
        return self._locks.hold([f"claim/{uid}"])

    def lock_gpus(self, uuids: Iterable[str]) -> AbstractContextManager[None]:
        """Held from loading a record until its GPU matches it. Two plugins overlap during an upgrade."""
        return self._locks.hold(f"gpu/{uuid}" for uuid in uuids)

    def uuids(self) -> list[str]:
        """Of the GPUs that have a record, whether or not NVML shows them."""
        return sorted({path.stem for each in (self._directory, self._spares) for path in each.glob("*.json")})

    def exists(self, uuid: str) -> bool:
        """Needs no lock."""
        return any(map(os.path.exists, self._paths(uuid)))

    def version(self, uuid: str) -> tuple[int, int] | None:
        """Changes whenever the record does. Needs no lock."""
        with suppress(FileNotFoundError):
            status = os.stat(self._paths(uuid)[0])
            return status.st_ino, status.st_mtime_ns
        return None

    def gpus_with(self, claim_uid: str) -> list[str]:
        """By the records' text, so that a missing GPU or an unreadable record is not overlooked."""

        def names_it(path: str) -> bool:
            try:
                return f'"{claim_uid}":'.encode() in read_file(path)
            except OSError as error:
                if error.errno not in (errno.ENOENT, *_CORRUPTION):
                    raise
                return False

        return [uuid for uuid in self.uuids() if any(map(names_it, self._paths(uuid)))]

    def load(self, uuid: str) -> GpuRecord:
        """A newer release's record is left as it is, and so is its GPU."""
        try:
            record = _read(self._paths(uuid)[0], self._texts[uuid]) or self._restore(uuid, "missing")
        except DamagedRecordError:
            if not (record := self._restore(uuid, "damaged")):
                raise
        if record and record.boot_id != self.empty.boot_id:
            record = record.in_boot(self.empty.boot_id)
            # A spare of this boot shows that the record is a copy from a backup, and that there was no reboot.
            spare = self._spare(uuid)
            if spare and spare.boot_id == record.boot_id and spare != record:
                record = self._restore(uuid, "out of date")
        return record or self.empty

    def save(self, uuid: str, record: GpuRecord) -> None:
        """The spare is written last and removed first, so a spare without a record means that the record was lost."""
        path, spare = self._paths(uuid)
        if record.is_empty:
            remove_file(spare)
            remove_file(path)
            return
        text = self._texts[uuid].of(record)
        try:
            replace_file(path, text, durable=True, mode=0o600)
        except FileNotFoundError:
            self._directory.mkdir(exist_ok=True)
            replace_file(path, text, durable=True, mode=0o600)
        try:
            self._keep_spare(uuid, text)
        except OSError as error:  # no reason to fail a claim
            log.warning("cannot keep a spare of a GPU's record", reason=str(error))

    def why_unwritable(self) -> str | None:
        """Tried with a file that has no name, so that a kill leaves nothing."""
        try:
            self._directory.mkdir(exist_ok=True)
            with tempfile.TemporaryFile(dir=self._directory, buffering=0) as file:
                file.write(b"\n")
        except OSError as error:
            return f"{CANNOT_WRITE} in {self._directory} ({error.strerror}); free some space, or repair the disk"
        return None

    def release(self, uid: str, uuids: Iterable[str]) -> None:
        for uuid in uuids:
            record = self.load(uuid)
            if uid in record.claims and not record.claims[uid].released:
                self.save(uuid, record.release(uid))

    def tidy(self, uuid: str, record: GpuRecord) -> None:
        """Makes up for a save that a kill or an error cut short. `record` has just been loaded."""
        for path in self._paths(uuid):
            discard_draft(path)
        if record.is_empty:
            self.save(uuid, record)
        else:
            self._keep_spare(uuid, self._texts[uuid].of(record))

    def _keep_spare(self, uuid: str, text: bytes) -> None:
        """A spare that cannot be renewed is removed, since an old one would be restored."""
        _, spare = self._paths(uuid)
        with suppress(OSError):
            if read_file(spare) == text:
                return
        try:
            if not os.path.isdir(self._spares):
                self._spares.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(spare, text, mode=0o600)
        except OSError:
            remove_file(spare)
            raise

    def _spare(self, uuid: str) -> GpuRecord | None:
        with suppress(DamagedRecordError):
            return _read(self._paths(uuid)[1], self._texts[uuid])
        return None

    def _restore(self, uuid: str, loss: str) -> GpuRecord | None:
        path = self._paths(uuid)[0]
        if record := self._spare(uuid):
            with suppress(OSError):  # the spare serves until the disk works again
                self.save(uuid, record)
                self._report("GPURecordRestored", f"the record {path} was {loss}, and is restored from its spare")
        return record

    def _paths(self, uuid: str) -> tuple[str, str]:
        return f"{self._directory}/{uuid}.json", f"{self._spares}/{uuid}.json"
