"""One month of all nodes' reports, added up by day. The controller stores it, so a change needs a new FORMAT."""

import gzip
import zlib
from base64 import b64decode
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic import TypeAdapter, with_config

from dra_driver.model.api.billing.report import Account, BilledTime, Month
from dra_driver.model.api.device import Published
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.common.objects import Object

FORMAT = "billing.v1.jsonl.gz"
BILLING_ANNOTATION = f"{API_GROUP}/billing"
"""On the GPUDevice CRD: the namespace of the ConfigMaps, and how their names begin."""
BILLING_LABEL = f"{API_GROUP}/billing"
KEPT_MONTHS = 13
"""Besides the current one."""
LONGEST_DELAY_SECONDS = 900
"""Until what a tenant has had is stored, while all is well."""

# The causes of gaps.
NOT_RECORDED = "NotRecorded"
PLUGIN_DOWN = "PluginDown"
REPORTS_LOST = "ReportsLost"
NOT_REPORTED = "NotReported"
CONTROLLER_DOWN = "ControllerDown"


class Gap(NamedTuple):
    """A time for which figures may be missing. In seconds since 1970."""

    start: float
    end: float
    cause: str
    node: str = ""
    """Empty for several."""


class NodeCursor(NamedTuple):
    """How far a node's reports have been added."""

    number: int = 0
    until: float = 0
    has_claims: bool = False
    gone_at: float = 0
    """When the controller found that the node has no GPUDevices any more."""


Days = dict[int, BilledTime]
"""By the day of the month."""


@with_config(Published.model_config)
@dataclass(frozen=True, kw_only=True)
class BillingMonth:
    """The cursors are stored together with the totals, so no restart and no second replica adds a report twice."""

    month: Month
    since: float
    """When recording began, or else the month did."""
    collected_at: float
    cursors: dict[str, NodeCursor] = field(default_factory=dict)
    gaps: tuple[Gap, ...] = ()
    accounts: dict[Account, Days] = field(default_factory=dict)


_HEAD = TypeAdapter(BillingMonth)
_ACCOUNT = TypeAdapter(tuple[Account, Days])


def config_map_name(prefix: str, month: Month) -> str:
    """RBAC can allow only fixed names, so a month takes over the ConfigMap of the one that is no longer kept."""
    return f"{prefix}-{(12 * month.year + month.month) % (KEPT_MONTHS + 1)}"


def packed(billed: BillingMonth) -> bytes:
    """A line for each account, so that other threads get their turns."""
    head = _HEAD.dump_json(replace(billed, accounts={}), by_alias=True, exclude_defaults=True)
    lines = [_ACCOUNT.dump_json(each) for each in sorted(billed.accounts.items())]
    return gzip.compress(b"\n".join([head, *lines]), compresslevel=6, mtime=0)


def stored_in(config_map: Object) -> BillingMonth | None:
    """None if it is empty. Raises DriverError."""
    data = config_map.get("binaryData", {})
    what = f"the ConfigMap {config_map['metadata']['name']}"
    if not data:
        return None
    if FORMAT not in data:
        raise DriverError(f"{what} was written by a newer release of the driver; use that one")
    try:
        head, *lines = gzip.decompress(b64decode(data[FORMAT])).splitlines()
        return replace(_HEAD.validate_json(head), accounts=dict(map(_ACCOUNT.validate_json, lines)))
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise DriverError(f"{what} cannot be read: {str(error).splitlines()[0]}") from None
