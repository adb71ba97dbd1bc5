"""GPU records on disk: one small file each, which exists only while there is something to remember.

Each has a spare on another file system, which need last only as long as the boot does.
"""

import errno
import json
import zlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import structlog

from dra_driver.model.errors import DriverError
from dra_driver.model.record import FORMAT, GpuRecord, migrate
from dra_driver.system.files import discard_draft, remove_file, replace_file
from dra_driver.system.locks import Locks

log = structlog.get_logger()

_CORRUPTION = (errno.EIO, errno.EBADMSG, errno.EUCLEAN)


class DamagedRecordError(DriverError):
    pass


def _checksum(data: object) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True).encode())


def _text_of(record: GpuRecord) -> str:
    """With a checksum, since damage can leave a record that reads well and says that its claims are gone."""
    data = record.model_dump(mode="json", exclude_none=True)
    return json.dumps(data | {"checksum": _checksum(data)}, separators=(",", ":"))


def _read(path: Path) -> GpuRecord | None:
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise DriverError(f"the record {path} was written by a newer release of the driver; go back to that one")
        if isinstance(data, dict) and "checksum" in data and data.pop("checksum") != _checksum(data):
            raise ValueError("wrong checksum")
        return GpuRecord.model_validate(migrate(data))
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _CORRUPTION:
            raise
        raise DamagedRecordError(f"the record {path} is damaged; the plugin is about to rebuild it") from None


def stored_records(state_directory: Path) -> list[GpuRecord]:
    """For an onlooker, who takes no lock and changes nothing."""
    return list(filter(None, map(_read, state_directory.glob("gpus/*.json"))))


class Records:
    """Loading and saving need the GPU's lock."""

    def __init__(
        self,
        state_directory: Path,
        boot_id: str,
        spare_directory: Path | None = None,
        report: Callable[[str, str], object] = lambda reason, message: log.warning(reason, message=message),
    ) -> None:
        self._directory = state_directory / "gpus"
        self._directory.mkdir(parents=True, exist_ok=True)
        self._spares = [spare_directory] if spare_directory else []
        self._locks = Locks(state_directory / "locks")
        self._report = report
        self.empty = GpuRecord(boot_id=boot_id)

    def lock_claim(self, uid: str) -> AbstractContextManager[None]:
        """Taken before any GPU's lock."""
        return self._locks.hold([f"claim/{uid}"])

    def lock_gpus(self, uuids: Iterable[str]) -> AbstractContextManager[None]:
        """Held from loading a record until its GPU matches it. Two plugins overlap during an upgrade."""
        return self._locks.hold(f"gpu/{uuid}" for uuid in uuids)

    def uuids(self) -> list[str]:
        """Of the GPUs that have a record, whether or not NVML shows them."""
        return sorted({path.stem for each in (self._directory, *self._spares) for path in each.glob("*.json")})

    def gpus_with(self, claim_uid: str) -> list[str]:
        """By the records' text, so that a missing GPU or an unreadable record is not overlooked."""

        def names_it(path: Path) -> bool:
            try:
                return f'"{claim_uid}":'.encode() in path.read_bytes()
            except OSError as error:
                if error.errno not in (errno.ENOENT, *_CORRUPTION):
                    raise
                return False

        return [uuid for uuid in self.uuids() if any(map(names_it, self._paths(uuid)))]

    def load(self, uuid: str) -> GpuRecord:
        """A newer release's record is left as it is, and so is its GPU."""
        try:
            record = _read(self._paths(uuid)[0]) or self._restore(uuid, "missing")
        except DamagedRecordError:
            if not (record := self._restore(uuid, "damaged")):
                raise
        if record and record.boot_id != self.empty.boot_id:
            record = record.in_boot(self.empty.boot_id)
            # A spare of this boot shows that the record is a copy from a backup, and that there was no reboot.
            if (spare := self._spare(uuid)) and spare.boot_id == record.boot_id and spare != record:
                record = self._restore(uuid, "out of date")
        return record or self.empty

    def save(self, uuid: str, record: GpuRecord) -> None:
        """In an order by which a spare without a record always means a loss."""
        path, *spares = self._paths(uuid)
        if record.is_empty:
            for each in (*spares, path):
                remove_file(each)
            return
        text = _text_of(record)
        try:
            replace_file(path, text, durable=True, mode=0o600)
        except FileNotFoundError:
            self._directory.mkdir(exist_ok=True)
            replace_file(path, text, durable=True, mode=0o600)
        try:
            self._keep_spare(uuid, text)
        except OSError as error:  # no reason to fail a claim
            log.warning("cannot keep a spare of a GPU's record", reason=str(error))

    def release(self, uid: str, uuids: Iterable[str]) -> None:
        for uuid in uuids:
            record = self.load(uuid)
            if (released := record.release(uid)) != record:
                self.save(uuid, released)

    def tidy(self, uuid: str, record: GpuRecord) -> None:
        """Makes up for a save that a kill or an error cut short. `record` has just been loaded."""
        for path in self._paths(uuid):
            discard_draft(path)
        if record.is_empty:
            self.save(uuid, record)
        else:
            self._keep_spare(uuid, _text_of(record))

    def _keep_spare(self, uuid: str, text: str) -> None:
        """None is better than an old one."""
        for spare in self._paths(uuid)[1:]:
            with suppress(OSError):
                if spare.read_bytes() == text.encode():
                    continue
            try:
                spare.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                replace_file(spare, text, mode=0o600)
            except OSError:
                spare.unlink(missing_ok=True)
                raise

    def _spare(self, uuid: str) -> GpuRecord | None:
        with suppress(DamagedRecordError):
            return next(map(_read, self._paths(uuid)[1:]), None)
        return None

    def _restore(self, uuid: str, loss: str) -> GpuRecord | None:
        path = self._paths(uuid)[0]
        if record := self._spare(uuid):
            with suppress(OSError):  # the spare serves until the disk works again
                self.save(uuid, record)
                self._report("GPURecordRestored", f"the record {path} was {loss}, and is restored from its spare")
        return record

    def _paths(self, uuid: str) -> list[Path]:
        return [directory / f"{uuid}.json" for directory in (self._directory, *self._spares)]
