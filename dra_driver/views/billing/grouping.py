"""What `--by` adds accounts up by."""

import re
from typing import NamedTuple

from dra_driver.model.api.billing.report import Account
from dra_driver.model.common.errors import DriverError, quote, suggest
from dra_driver.planning.billing.accounts import UNKEPT_LABELS

NONE = "<none>"
MERGED = "<other>"
UNKNOWN_LABEL = "<unknown>"

_COLUMNS = {"namespace": ("namespace",), "pool": ("pool",), "workload": ("namespace", "workload"), "label": ("label",)}
_LABEL_KEY = re.compile(r"([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


class Grouping(NamedTuple):
    by: str
    label: str = ""

    @classmethod
    def parse(cls, text: str) -> "Grouping":
        """Raises DriverError."""
        word, has_key, rest = text.partition("=")
        by = word.strip().lower()
        key = rest.strip()
        if by not in _COLUMNS or (by == "label") != bool(has_key):
            raise DriverError(f"--by {quote(text)}: {suggest(by, ['namespace', 'pool', 'workload', 'label=KEY'])}")
        if has_key and not _LABEL_KEY.fullmatch(key):
            raise DriverError(f"--by: {quote(key)} is not the key of a label; write it like label=team")
        if key in UNKEPT_LABELS:
            raise DriverError(f"--by: the label {key} changes with each pod or run, and is not kept; use --by workload")
        return cls(by, key)

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS[self.by]

    @property
    def headers(self) -> list[str]:
        return [(self.label or each).upper() for each in self.columns]

    @property
    def merged(self) -> tuple[str, ...]:
        return (MERGED,) * len(self.columns)

    def key_of(self, account: Account) -> tuple[str, ...]:
        names = {
            "namespace": account.namespace or MERGED,
            "pool": account.pool or (NONE if account.namespace else MERGED),
            "workload": f"{account.kind}/{account.name}" if account.kind else MERGED,
            "label": dict(account.labels).get(self.label, NONE if account.has_all_labels else UNKNOWN_LABEL),
        }
        return tuple(names[each] for each in self.columns)

    def __str__(self) -> str:
        return f"{self.by}={self.label}" if self.label else self.by
