"""A GPU's record as text. Only what has changed since the last time is parsed or written out."""

import json
import zlib

from dra_driver.model.state.record import FORMAT, GpuRecord, PreparedClaim, migrate


class NewerFormatError(Exception):
    pass


def _canonical(data: object) -> str:
    return json.dumps(data, sort_keys=True)


class RecordText:
    """Of one GPU. With a checksum, since damage can leave a record that reads well and lacks its claims."""

    def __init__(self) -> None:
        self._last: tuple[bytes, GpuRecord] | None = None
        self._entries: dict[str, tuple[PreparedClaim, str]] = {}

    def parse(self, text: bytes) -> GpuRecord:
        """Raises NewerFormatError, or for damage ValueError or RecursionError."""
        if (last := self._last) and last[0] == text:
            return last[1]
        data = json.loads(text)
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise NewerFormatError
        if (
            isinstance(data, dict)
            and "checksum" in data
            and data.pop("checksum") != zlib.crc32(_canonical(data).encode())
        ):
            raise ValueError("wrong checksum")
        record = GpuRecord.model_validate(migrate(data))
        self._last = text, record
        return record

    def of(self, record: GpuRecord) -> bytes:
        """The checksum is of the canonical JSON. In the text, claims keep their order."""
        before = self._entries
        self._entries = entries = {
            uid: entry if (entry := before.get(uid)) and entry[0] is prepared else _entry(uid, prepared)
            for uid, prepared in record.claims.items()
        }
        found = _canonical(record.found.model_dump(mode="json", exclude_none=True))
        start = f'{{"boot_id": {json.dumps(record.boot_id)}, "claims": {{'
        end = f'}}, "format": {FORMAT}, "found": {found}'
        checksum = zlib.crc32(f"{start}{', '.join([entries[uid][1] for uid in sorted(entries)])}{end}}}".encode())
        text = f'{start}{", ".join([each for _, each in entries.values()])}{end}, "checksum": {checksum}}}'.encode()
        self._last = text, record
        return text


def _entry(uid: str, prepared: PreparedClaim) -> tuple[PreparedClaim, str]:
    return prepared, f"{json.dumps(uid)}: {_canonical(prepared.model_dump(mode='json', exclude_none=True))}"
