"""Whether helm may go back to a release that cannot read all that this one has stored."""

import re
import zlib
from base64 import b64decode
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dra_driver.model.common.errors import refuse
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.common.objects import Object
from dra_driver.planning.status.pool_objects import KEPT_LABEL

STORAGE_VERSION = 2
"""As the chart's annotation has it. It rises with a release that stores what the one before cannot read."""

_ANNOTATION = re.compile(rf"{re.escape(API_GROUP)}/storage-version: \W{{0,2}}v([0-9]{{1,6}})".encode())
_MOST_BYTES = 32 << 20  # of a Secret's 1 MiB, unpacked
_NEWER_POOL_FIELDS = (
    "idle",
    "maintenanceWindows",
    "namespaceSelector",
    "overrunPolicy",
    "preemption",
    "rebalancing",
    "remediation",
    "resizePolicy",
    "turnLength",
    "updateStrategy",
)


class StoredState(NamedTuple):
    """What the earlier release would lose, ignore or get stuck on."""

    holders: int
    """Pods that hold GPUs, on nodes whose plugin is of this release."""
    pending_claims: int
    """That ask for a capacity which only this release publishes."""
    gated_pods: int
    cordoned_gpus: int
    quotas: int
    pools: Sequence[Object]
    profiles: Sequence[Object]


def storage_version_in(secret: Object) -> int:
    """That of the manifests in the Secret that helm makes before it changes anything. Raises InvalidError."""
    try:
        packed = b64decode(b64decode(secret["data"]["release"]))
        release = zlib.decompressobj(wbits=31).decompress(packed, _MOST_BYTES)
    except (KeyError, TypeError, ValueError, zlib.error):
        refuse("request.object", "is not a release of helm")
    found = _ANNOTATION.search(release)
    return int(found[1]) if found else 1


def why_unsafe(state: StoredState) -> str | None:
    """It gives no names, since any pod can call a webhook."""
    pools = [fields for fields in map(_newer_fields, _not_of_the_chart(state.pools)) if fields]
    fields = ", ".join(sorted(set().union(*pools)))
    profiles = sum("cronScalingRules" in (each["spec"].get("autoScalingConfig") or {}) for each in state.profiles)
    obstacles = {
        "Pods that hold GPUs": (
            state.holders,
            "It cannot read their nodes' records, so they could not end. Delete them",
        ),
        "Pods that wait for admission": (state.gated_pods, "It would never remove their gate. Delete them"),
        "Unallocated claims for shares": (state.pending_claims, "None of its devices would match them. Delete them"),
        "Cordoned GPUs": (state.cordoned_gpus, "It would offer them again. Uncordon them"),
        "GPUQuotas": (state.quotas, "It would not enforce them. Delete them"),
        "GPUPools with newer settings": (len(pools), f"It would drop these. Remove {fields}"),
        "WorkloadProfiles with cronScalingRules": (profiles, "It would drop these. Remove them"),
    }
    lines = [f"\n* {what}: {count}. {why} first." for what, (count, why) in obstacles.items() if count]
    return "it is not safe to go back to that release of the driver:" + "".join(lines) if lines else None


def _not_of_the_chart(pools: Iterable[Object]) -> Iterable[Object]:
    """The pools of the chart's values go back with them."""
    return (each for each in pools if KEPT_LABEL not in each["metadata"].get("labels", {}))


def _newer_fields(pool: Object) -> set[str]:
    spec = pool["spec"]
    return set(spec).intersection(_NEWER_POOL_FIELDS) | set(spec.get("budget", ())) & {"holdPodsBelowPriority"}
