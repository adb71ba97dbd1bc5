"""GPU records on disk: one small file each, which exists only while there is something to remember."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from dra_driver.model.errors import DriverError
from dra_driver.model.record import FORMAT, GpuRecord, migrate
from dra_driver.system.files import replace_file
from dra_driver.system.locks import Locks


def _read(path: Path) -> GpuRecord | None:
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise DriverError(f"the record {path} was written by a newer release of the driver; go back to that one")
        return GpuRecord.model_validate(migrate(data))
    except FileNotFoundError:
        return None
    except ValueError:
        raise DriverError(f"the record {path} is damaged; once no pod uses that GPU, delete the file") from None


def stored_records(state_directory: Path) -> list[GpuRecord]:
    """For an onlooker, who takes no lock and changes nothing."""
    return list(filter(None, map(_read, state_directory.glob("gpus/*.json"))))


class Records:
    def __init__(self, state_directory: Path, boot_id: str) -> None:
        self._directory = state_directory / "gpus"
        self._directory.mkdir(parents=True, exist_ok=True)
        self._locks = Locks(state_directory / "locks")
        self._boot_id = boot_id

    def lock_claim(self, uid: str) -> AbstractContextManager[None]:
        """Taken before any GPU's lock."""
        return self._locks.hold([f"claim/{uid}"])

    def lock_gpus(self, uuids: Iterable[str]) -> AbstractContextManager[None]:
        """Held from loading a record until its GPU matches it. Two plugins overlap during an upgrade."""
        return self._locks.hold(f"gpu/{uuid}" for uuid in uuids)

    def gpus_with(self, claim_uid: str) -> list[str]:
        """By the records' text, so that a missing GPU or an unreadable record is not overlooked."""
        found = []
        for path in self._directory.glob("*.json"):
            with suppress(FileNotFoundError):
                if f'"{claim_uid}":'.encode() in path.read_bytes():
                    found.append(path.stem)
        return found

    def load(self, uuid: str) -> GpuRecord:
        """A record that cannot be read is left as it is, and so is its GPU."""
        record = _read(self._path(uuid))
        return record.in_boot(self._boot_id) if record else GpuRecord(boot_id=self._boot_id)

    def save(self, uuid: str, record: GpuRecord) -> None:
        if record.is_empty:
            self._path(uuid).unlink(missing_ok=True)
        else:
            replace_file(self._path(uuid), record.model_dump_json(exclude_none=True), durable=True, mode=0o600)

    def release(self, uid: str, uuids: Iterable[str]) -> None:
        for uuid in uuids:
            record = self.load(uuid)
            if (released := record.release(uid)) != record:
                self.save(uuid, released)

    def _path(self, uuid: str) -> Path:
        return self._directory / f"{uuid}.json"
