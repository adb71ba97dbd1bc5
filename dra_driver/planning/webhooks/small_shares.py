"""Warning whoever applies a claim that its share is too small for CUDA."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dra_driver.model.common.errors import Problem
from dra_driver.model.common.names import MIG_CLASS
from dra_driver.model.common.quantity import MIB, parse_quantity
from dra_driver.planning.scheduling.device_classes import amounts_of
from dra_driver.planning.webhooks.capacity_mutation import CapacityRules


def too_small(spec: dict[str, Any], rules: CapacityRules) -> Iterator[Problem]:
    """Only if that holds on every GPU that could serve it, and it has no config, which may raise its limit."""
    if not rules.fleet.has_capacity or (spec.get("devices") or {}).get("config"):
        return
    for path, request in rules.classes.requests_in(spec):
        name = request["deviceClassName"]
        pool = rules.classes.pool_of(name)
        kinds = [kind for kind in rules.fleet.seen if "Share" in kind.offers and pool in (None, kind.pool)]
        least = min((kind.context_mib or 0 for kind in kinds), default=0)
        asked = amounts_of(request).get("memory", 0)
        with suppress(ValueError):  # the validating webhook says what is wrong with it, as with less than 1Mi
            if name != MIG_CLASS and MIB <= parse_quantity(asked) <= least * MIB:
                message = (
                    f"is too little for CUDA: each process needs {least}Mi for its context alone, or somewhat less "
                    "under MPS or on a MIG partition; ask for that much more than the program allocates"
                )
                yield Problem(f"{path}.capacity.requests.memory", message, warning=True)
