"""A GPU's record, made again from its claims and its hardware.

Nothing there shows who made a partition or what a setting was before. So the partitions count as someone else's, and
the settings as having been the defaults.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dra_driver.model.claim import Claim, Result
from dra_driver.model.gpu import ComputeMode, TimeSlice, gpu_name_of, names_a_partition
from dra_driver.model.record import GpuRecord, Holding, Use
from dra_driver.planning.admission import admit
from dra_driver.planning.allocated import Allocated
from dra_driver.planning.precedence import Group
from dra_driver.planning.view import GpuView


def held_on(gpu_name: str, labels: Iterable[str]) -> list[str]:
    """Those of a CDI spec's labels that the GPU's record must have."""
    return [
        label for label in labels if gpu_name_of(label.partition(".")[0]) == gpu_name and not label.endswith("-admin")
    ]


def with_provisional(view: GpuView, prepared: Mapping[str, Sequence[str]]) -> GpuRecord:
    """`prepared` has labels by claim UID. Each keeps new claims off its devices, and nothing is undone for it."""
    existing = {partition.name for partition in view.foreign_partitions}
    claims = dict(view.record.claims)
    for uid, labels in prepared.items():
        uses = []
        for device, _, repeat in (label.partition(".") for label in labels):
            known = (
                not names_a_partition(device) or device in existing or device in map(view.gpu.slot_name, view.gpu.slots)
            )
            result = Result(request="", driver="", pool="", device=device if known else view.gpu.name, shareID=None)
            uses.append(Use(device=device, ref=Allocated(result, view).ref, repeat=int(repeat) if repeat else None))
        claims[uid] = Holding(namespace="", name=uid, uses=tuple(uses))
    return view.record.model_copy(update={"claims": claims})


def needs_adoption(uid: str, view: GpuView) -> bool:
    holding = view.record.claims.get(uid)
    return holding is not None and holding.is_provisional and not holding.released


def adopt(claim: Claim, groups: Sequence[Group], views: Mapping[str, GpuView]) -> dict[str, GpuRecord]:
    """The records in which the claim was provisional, with all that is known of it. By GPU name, as `views` is."""

    def as_before(view: GpuView) -> GpuView:
        others = {uid: each for uid, each in view.record.claims.items() if uid != claim.uid and not each.is_provisional}
        state = replace(view.state, compute_mode=ComputeMode.DEFAULT, time_slice=TimeSlice.DEFAULT)
        return replace(view, state=state, record=view.record.model_copy(update={"claims": others}))

    admitted = admit(claim, groups, {name: as_before(view) for name, view in views.items()})
    return {
        name: record.model_copy(update={"claims": views[name].record.claims | {claim.uid: record.claims[claim.uid]}})
        for name, record in admitted.items()
        if needs_adoption(claim.uid, views[name])
    }
