"""What `why` says."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from dra_driver.model.common.errors import printable
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.request import ExactRequest
from dra_driver.views import text
from dra_driver.views.known_bugs import KnownBug
from dra_driver.views.requests import as_exactly, described
from dra_driver.views.text import Style


@dataclass(frozen=True)
class Answer:
    cause: str
    """One word, for programs."""
    summary: str
    details: tuple[str, ...] = ()
    remedy: str = ""
    request: str = ""
    """The one at fault, as claim/request."""
    nearest: tuple[ExactRequest, str] | None = None
    """What would fit in its place, and on which node."""
    knows_what_fits: bool = True

    def as_json(self, pod: str) -> Object:
        nearest = self.nearest and {
            "description": described(self.nearest[0]),
            "node": self.nearest[1],
            "exactly": as_exactly(self.nearest[0]),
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
            request, node = self.nearest
            advice = f"Nearest that would fit: {described(request)}, on {node}."
            yield from (style(line, "green") for line in text.wrapped(advice, "", "  "))
            yield from map(printable, _as_yaml(request))
        elif self.request and self.knows_what_fits:
            yield "No other request would fit now."


def of_bug(bug: KnownBug, version: Version | None, outcome: str, *details: str) -> Answer:
    cause = "KubeletBug" if bug.component == "kubelet" else "SchedulerBug"
    summary = f"a known bug of {bug.component} {outcome}"
    return Answer(cause, summary, (*details, bug.description(version)), bug.remedy(version))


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
