"""A hold keeps new claims off a GPU while pods are moved from it. It ends by itself, so none is ever left behind."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from dra_driver.model.common.names import API_GROUP

HOLD_ANNOTATION = f"{API_GROUP}/held-until"
"""On a GPUDevice."""
HELD = "it is held while kubectl gpu defrag moves pods from it"
LONGEST_HOLD = timedelta(hours=1)


def is_held(device: dict[str, Any], now: datetime) -> bool:
    with suppress(ValueError, TypeError):
        until = datetime.fromisoformat(device["metadata"].get("annotations", {}).get(HOLD_ANNOTATION, ""))
        return now < until <= now + LONGEST_HOLD
    return False
