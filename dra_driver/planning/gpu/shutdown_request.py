"""What a Node's labels ask of the plugin: to let go of the GPUs, or to leave their MIG layout alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from dra_driver.model.common.names import IN_USE_LABEL, SERVE_LABEL
from dra_driver.model.state.record import GpuRecord, OriginalSettings

OPERATOR_PREFIX = "nvidia.com/gpu.deploy."
MIG_CONFIG_LABEL = "nvidia.com/mig.config"
MIG_MANAGER_LABEL = f"{OPERATOR_PREFIX}mig-manager"

_PAUSED = "paused-for-"  # and then driver-upgrade or mig-change


@dataclass(frozen=True)
class ShutdownRequest:
    kind: Literal["Retire", "Pause"]
    reason: str
    """With its remedy."""


def requested_shutdown(labels: Mapping[str, str], *, only_labelled: bool) -> ShutdownRequest | None:
    """A value that is neither true nor false retires too: a slip of the pen must not put two drivers on a GPU."""
    value = labels.get(SERVE_LABEL)
    if value != "true" and (only_labelled or value is not None):
        why = "lacks the label" if value is None else f"is retired by the value {value or 'that is empty'} of"
        return ShutdownRequest("Retire", f"the node {why} {SERVE_LABEL}; set that to true to hand it to this driver")
    for key, value in sorted(labels.items()):
        if key.startswith(OPERATOR_PREFIX) and _PAUSED in value:
            cause = (
                f"the GPU Operator has paused its GPU clients for a {value.rpartition(_PAUSED)[2].replace('-', ' ')}"
            )
            remedy = f"wait until it restores the node's {OPERATOR_PREFIX}* labels"
            if labels.get(f"{MIG_CONFIG_LABEL}.state") == "failed":
                remedy = "its MIG manager failed and left them so: drain the node, and restart that manager's pod"
            elif value.endswith("driver-upgrade"):
                remedy += (
                    ", and drain the node if pods stay: before 26.7 the Operator evicts none that has only a claim"
                )
            return ShutdownRequest("Pause", f"{cause}; {remedy}")
    return None


def shutdown_blockers(request: ShutdownRequest, records: Mapping[str, GpuRecord], *, has_daemons: bool) -> list[str]:
    """What the plugin must stay for. An unload wipes the GPUs, so a pause waits only for claims."""
    holds = set()
    for uuid, record in records.items():
        holds |= {f"a claim that has {use.device}" for _, use in record.uses(released=False)}
        # After a reboot nothing is left to undo, so a GPU that has been taken out holds nothing up.
        is_changed = has_daemons or record.owned_slots or record.found != OriginalSettings()
        if request.kind == "Retire" and record.has_cleanup_due and is_changed:
            holds.add(f"{uuid} to be restored, or else a reboot")
    return sorted(holds)


def mig_manager_rules(labels: Mapping[str, str]) -> bool:
    return MIG_CONFIG_LABEL in labels and labels.get(MIG_MANAGER_LABEL) != "false"


def in_use_change(labels: Mapping[str, str], *, is_ours: bool) -> dict[str, str | None]:
    """The label keeps the other driver's DaemonSet away until a retirement is over. It is only for labelled nodes."""
    is_set = IN_USE_LABEL in labels
    wanted = is_ours and (is_set or labels.get(SERVE_LABEL) == "true")
    return {} if wanted == is_set else {IN_USE_LABEL: "true" if wanted else None}
