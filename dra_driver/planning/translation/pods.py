"""Translates a pod: its GPU resources and annotations become resourceClaims. The webhook and `convert` share this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from dra_driver.model.api.gpu_request import GpuRequest, Range
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import Problem, abridged, refuse
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.quota import MEMORY_LIMIT, Quotas
from dra_driver.planning.translation.claims import TranslatedClaim, claim_for
from dra_driver.planning.translation.dialects import read_requests
from dra_driver.planning.translation.fleet import Fleet
from dra_driver.planning.translation.reader import ContainerRequest, PodReader, ReaderSettings, blaming

_MOST_CLAIMS = 32


@dataclass(frozen=True)
class TranslationContext:
    driver: str
    settings: TranslationSettings
    fleet: Fleet
    profile: Callable[[str], ProfileSpec | None]
    """By name, in the pod's namespace."""
    main: str | None = None
    round_up_shares: bool = False
    quotas: Quotas = field(default_factory=Quotas)

    def claim_for(self, wanted: GpuRequest) -> TranslatedClaim:
        """Raises ValueError."""
        claim = claim_for(wanted, self.fleet, self.driver, round_up=self.round_up_shares, quotas=self.quotas)
        for problem in self.quotas.check_claim(claim.spec, {MEMORY_LIMIT} if self.settings.memory_quota else set()):
            if not problem.warning:
                raise ValueError(problem.message)
        return claim

    def reader(self, pod: object) -> PodReader:
        return PodReader(pod, ReaderSettings(self.settings.memory_units, self.profile, self.main))


@dataclass(frozen=True)
class Translation:
    pod: Object
    """It keeps its annotations and labels."""
    templates: Mapping[str, Object]
    """The claims' specs, by the name of their template."""
    booked_mib: int
    reader: PodReader
    warnings: Sequence[Problem]


def translate(pod: Object, context: TranslationContext, name_template: Callable[[Object], str]) -> Translation | None:
    """None if there is nothing to translate. Raises InvalidError."""
    reader = context.reader(pod)
    requests = _reusing(read_requests(reader, context.settings.dialects))
    if not requests and not any(reader.taken_resources.values()):
        return None
    if requests and reader.node:
        refuse("spec.nodeName", "keeps the pod from the scheduler, which alone allocates GPUs; use a nodeSelector")
    if len(requests) > _MOST_CLAIMS:
        refuse("spec.containers", f"more than {_MOST_CLAIMS} of them ask for GPUs of their own")
    all_names = (f"gpu-{number}" if number else "gpu" for number in count())
    free_names = (name for name in all_names if name not in reader.claim_names)
    claims: dict[str, tuple[ContainerRequest, TranslatedClaim]] = {}
    for request, name in zip(requests, free_names, strict=False):
        with blaming(request.path):
            claims[name] = request, context.claim_for(request.wanted)
    template_of = {name: name_template(claim.spec) for name, (_, claim) in claims.items()}
    spec = dict(pod["spec"])
    for container in reader.containers:
        key, index = container.place
        taken = reader.taken_resources[container]
        uses = [{"name": name} for name, (request, _) in claims.items() if container in request.containers]
        if uses or taken:
            spec[key] = [*spec[key][:index], with_resources(spec[key][index], taken, uses), *spec[key][index + 1 :]]
    if entries := [{"name": name, "resourceClaimTemplateName": template} for name, template in template_of.items()]:
        spec["resourceClaims"] = [*(spec.get("resourceClaims") or ()), *entries]
    if reader.takes_scheduler:
        del spec["schedulerName"]
    if reader.node_selector:
        spec["nodeSelector"] = reader.node_selector | (spec.get("nodeSelector") or {})
    about_claims = (
        Problem(request.path, text, warning=True) for request, claim in claims.values() for text in claim.warnings
    )
    return Translation(
        pod=pod | {"spec": spec},
        templates={template_of[name]: claim.spec for name, (_, claim) in claims.items()},
        booked_mib=sum(claim.booked_mib for _, claim in claims.values()),
        reader=reader,
        warnings=abridged([*reader.warnings, *about_claims]),
    )


def without(holder: Object, key: str, names: Iterable[str]) -> Object:
    """`holder`, less these entries of its mapping `key`, which goes too if they were all that it had."""
    present = holder.get(key) or {}
    if not (gone := set(names) & present.keys()):
        return holder
    left = {name: value for name, value in present.items() if name not in gone}
    return holder | {key: left} if left else {name: value for name, value in holder.items() if name != key}


def with_resources(container: Object, taken: Iterable[str], claims: Sequence[Object] = ()) -> Object:
    resources = without(without(container.get("resources") or {}, "limits", taken), "requests", taken)
    if claims:
        resources = resources | {"claims": [*(resources.get("claims") or ()), *claims]}
    return container | {"resources": resources}


def _covers(one: GpuRequest, other: GpuRequest) -> bool:
    def is_within(small: Range | None, large: Range | None) -> bool:
        if not (small and large):
            return small == large
        ends = ((small.request, large.request), (small.limit, large.limit))
        return all(low.unit == high.unit and low.value <= high.value for low, high in ends)

    alike = replace(other, memory=one.memory, compute=one.compute) == one
    return (
        alike and is_within(other.memory, one.memory) and (not other.compute or is_within(other.compute, one.compute))
    )


def _reusing(requests: Sequence[ContainerRequest]) -> list[ContainerRequest]:
    """A claim is held for the pod's life. So an init container borrows one that is idle while it runs, if it can."""
    lasting = [request for request in requests if not all(each.runs_alone for each in request.containers)]
    passing = [request for request in requests if request not in lasting]
    for request in sorted(
        passing, key=lambda request: -sum(_covers(request.wanted, other.wanted) for other in passing)
    ):
        for index, other in enumerate(lasting):
            is_idle = not any(each.is_sidecar or each in request.containers for each in other.containers)
            if is_idle and _covers(other.wanted, request.wanted):
                lasting[index] = replace(other, containers=(*other.containers, *request.containers))
                break
        else:
            lasting.append(request)
    return lasting
