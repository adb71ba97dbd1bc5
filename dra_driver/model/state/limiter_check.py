"""What came of running a CUDA program without the limiter and with it.

Users' nodes store `StoredChecks`, so every change of its shape needs a new `format` and a migration.
"""

from typing import Literal

from dra_driver.model.api.device import LimiterCheck
from dra_driver.model.state.record import Stored


class StoredCheck(Stored):
    driver_version: str
    limiter: str
    """The SHA-256 of the library."""
    check: LimiterCheck


class StoredChecks(Stored):
    format: Literal[1] = 1
    models: dict[str, StoredCheck]
    """The last result on each, by its product name."""
