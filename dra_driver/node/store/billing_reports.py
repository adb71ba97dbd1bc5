"""The node's billing reports on disk, from which the controller catches up after an outage."""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dra_driver.model.api.billing.report import BillingReport
from dra_driver.model.common.errors import DriverError
from dra_driver.system.files import remove_file

_MOST_BYTES = 64 << 20
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TABLES = """
    CREATE TABLE IF NOT EXISTS reports_v1 (number INTEGER PRIMARY KEY, node TEXT, month TEXT, size INTEGER, data BLOB);
    CREATE INDEX IF NOT EXISTS by_month_v1 ON reports_v1 (month, number);
"""
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DROP_OLDEST = "DELETE FROM reports_v1 WHERE number IN (SELECT number FROM reports_v1 ORDER BY number LIMIT 100)"


class ReportStore:
    """One plugin adds, and any may read. Each method raises DriverError."""

    def __init__(self, state_directory: Path, node: str, most_bytes: int = _MOST_BYTES) -> None:
        """A disk that was cloned has another node's reports, which are never read."""
        self._path = state_directory / "billing.sqlite"
        self._node = node
        self._most_bytes = most_bytes

    def last_number(self) -> int:
        """0 if there is none."""
        with self._opened() as database:
            query = "SELECT coalesce(max(number), 0) FROM reports_v1 WHERE node = ?"
            return int(database.execute(query, [self._node]).fetchone()[0])

    def add(self, reports: Sequence[BillingReport]) -> None:
        """Drops those from before last month, and then the oldest while there are too many."""
        rows = [(it.number, it.node, str(it.month), len(it.model_dump_json()), it.packed()) for it in reports]
        with self._opened(creating=True) as database, database:
            database.execute("DELETE FROM reports_v1 WHERE month < ?", [str(reports[-1].month.plus(-1))])
            while database.execute(_BYTES_IN_USE).fetchone()[0] > self._most_bytes:
                if not database.execute(_DROP_OLDEST).rowcount:
                    break
            database.executemany("INSERT OR REPLACE INTO reports_v1 VALUES (?, ?, ?, ?, ?)", rows)

    def after(self, cursors: Mapping[str, int], most_bytes: int) -> list[BillingReport]:
        """The next of those months, oldest first: as many as come to that much JSON, and at least one."""
        reports: list[BillingReport] = []
        with self._opened() as database:
            query = "SELECT size, data FROM reports_v1 WHERE month = ? AND number > ? AND node = ? ORDER BY number"
            months = (database.execute(query, [month, cursors[month], self._node]) for month in sorted(cursors))
            for size, data in (row for each in months for row in each):
                most_bytes -= size
                if reports and most_bytes < 0:
                    break
                reports += _if_readable(data)
        return reports

    @contextmanager
    def _opened(self, *, creating: bool = False) -> Iterator[sqlite3.Connection]:
        """A damaged file is removed, and the controller shows what it has not had of it as a gap."""
        try:
            if creating:
                self._path.touch(0o600)
            with closing(sqlite3.connect(self._path if self._path.exists() else ":memory:")) as database:
                database.executescript(_TABLES)
                yield database
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) in _DAMAGE:
                with suppress(OSError):
                    remove_file(self._path)
            raise DriverError(f"cannot use the billing reports in {self._path}: {error}") from None


def _if_readable(data: bytes) -> list[BillingReport]:
    with suppress(ValueError, TypeError, zlib.error):
        return [BillingReport.unpacked(data)]
    return []
