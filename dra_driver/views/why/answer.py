"""What `why` says."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.common.errors import printable
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.request import ExactRequest
from dra_driver.planning.translation.edits import Edit
from dra_driver.views import text
from dra_driver.views.known_bugs import KnownBug
from dra_driver.views.requests import as_exactly, described
from dra_driver.views.text import Style


class Nearest(NamedTuple):
    """What would fit in place of a request."""

    request: ExactRequest
    node: str
    edits: tuple[Edit, ...] | None = None
    """For a pod that has no claim of its own to change."""


@dataclass(frozen=True)
class Answer:
    cause: str
    """One word, for programs."""
    summary: str
    details: tuple[str, ...] = ()
    remedy: str = ""
    request: str = ""
    """The one at fault, as claim/request."""
    nearest: Nearest | None = None
    knows_what_fits: bool = True
    is_of_a_claim: bool = True
    """As opposed to a dialect or an extended resource."""

    def as_json(self, pod: str) -> Object:
        nearest = self.nearest and {
            "description": described(self.nearest.request),
            "node": self.nearest.node,
            "exactly": as_exactly(self.nearest.request),
            "edits": None if self.nearest.edits is None else [each._asdict() for each in self.nearest.edits],
        }
        fields = {"cause": self.cause, "summary": self.summary, "details": self.details, "remedy": self.remedy or None}
        return {"pod": pod, **fields, "request": self.request or None, "nearest": nearest}

    def lines(self, pod: str, style: Style) -> Iterator[str]:
        yield from (style(line, "bold") for line in text.wrapped(f"{pod}: {self.summary}.", "", "  "))
        for detail in self.details:
            first = detail.partition(" ")[0]
            is_word = first.isalpha() and first != "kubelet"
            yield from text.wrapped(text.capitalised(detail) if is_word else detail, "  - ")
        if self.remedy:
            yield from text.wrapped(f"Remedy: {self.remedy}.", "", "  ")
        if self.nearest:
            request, node, edits = self.nearest
            advice = f"Nearest that would fit: {described(request)}, on {node}."
            yield from (style(line, "green") for line in text.wrapped(advice, "", "  "))
            yield from map(printable, _as_yaml(request) if edits is None else _spelt(edits))
        elif self.request and self.knows_what_fits:
            yield (
                "Nothing else of its pool and model would fit now."
                if self.is_of_a_claim
                else "No smaller request would fit now."
            )


def of_bug(bug: KnownBug, version: Version | None, outcome: str, *details: str) -> Answer:
    cause = "KubeletBug" if bug.component == "kubelet" else "SchedulerBug"
    summary = f"a known bug of {bug.component} {outcome}"
    return Answer(cause, summary, (*details, bug.description(version)), bug.remedy(version))


def _spelt(edits: Sequence[Edit]) -> Iterator[str]:
    for edit in edits:
        place = f"the resources of container {edit.container}" if edit.container else f"the pod's {edit.part}"
        yield f"  In {place}, " + (
            f"remove {edit.key}" if edit.value is None else f"set {edit.key}: {json.dumps(edit.value)}"
        )
    if not edits:
        yield "  Make the pod anew, unchanged. It was translated for the GPUs that the cluster had then."


def _as_yaml(request: ExactRequest) -> Iterator[str]:
    fields = as_exactly(request)
    yield from (f"  {name}: {fields[name]}" for name in ("deviceClassName", "count") if name in fields)
    if "capacity" in fields:
        amounts = (f"{k}: {json.dumps(v) if v.isdigit() else v}" for k, v in fields["capacity"]["requests"].items())
        yield f"  capacity: {{requests: {{{', '.join(amounts)}}}}}"
    yield from (f"  {name}: {json.dumps(fields[name])}" for name in ("tolerations", "adminAccess") if name in fields)
    if request.selectors:
        yield "  selectors:"
        yield from (f"  - cel: {{expression: {json.dumps(each)}}}" for each in request.selectors)
