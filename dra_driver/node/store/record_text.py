"""A GPU's record as text. Only what has changed since the last time is parsed or written out.

The text is joined from each claim's JSON, since dumping all of them would make a prepare slower with each tenant.
"""

import json
import zlib
from typing import NamedTuple

from dra_driver.model.state.record import FORMAT, GpuRecord, PreparedClaim, migrate


class NewerFormatError(Exception):
    pass


class _Entry(NamedTuple):
    prepared: PreparedClaim
    text: str


def _canonical(data: object) -> str:
    return json.dumps(data, sort_keys=True)


def _entry_of(uid: str, prepared: PreparedClaim) -> _Entry:
    return _Entry(prepared, f"{json.dumps(uid)}: {_canonical(prepared.model_dump(mode='json', exclude_none=True))}")


class RecordText:
    """Of one GPU. With a checksum, since damage can leave a record that reads well and lacks its claims."""

    def __init__(self) -> None:
        self._last: tuple[bytes, GpuRecord] | None = None
        self._entries: dict[str, _Entry] = {}

    def parse(self, text: bytes) -> GpuRecord:
        """Raises NewerFormatError, or for damage ValueError or RecursionError."""
        last = self._last
        if last and last[0] == text:
            return last[1]
        data = json.loads(text)
        if not isinstance(data, dict):
            raise ValueError("not an object")
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise NewerFormatError
        if "checksum" in data and data.pop("checksum") != zlib.crc32(_canonical(data).encode()):
            raise ValueError("wrong checksum")
        record = GpuRecord.model_validate(migrate(data))
        self._last = text, record
        return record

    def of(self, record: GpuRecord) -> bytes:
        """The checksum is of the canonical JSON. In the text, claims keep their order."""
        entries = {}
        for uid, prepared in record.claims.items():
            known = self._entries.get(uid)
            entries[uid] = known if known and known.prepared is prepared else _entry_of(uid, prepared)
        self._entries = entries
        found = _canonical(record.found.model_dump(mode="json", exclude_none=True))
        start = f'{{"boot_id": {json.dumps(record.boot_id)}, "claims": {{'
        end = f'}}, "format": {FORMAT}, "found": {found}'
        end += f', "margin_mib": {record.margin_mib}' if record.margin_mib else ""
        checksum = zlib.crc32(f"{start}{', '.join([entries[uid].text for uid in sorted(entries)])}{end}}}".encode())
        text = f'{start}{", ".join([it.text for it in entries.values()])}{end}, "checksum": {checksum}}}'.encode()
        self._last = text, record
        return text
