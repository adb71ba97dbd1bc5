"""Translates a pod: its GPU resources and annotations become resourceClaims. The webhook and `convert` share this."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import count

from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import Problem, abridged, refuse
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.quota import Quotas
from dra_driver.planning.translation.claims import TranslatedClaim, claim_for, request_name
from dra_driver.planning.translation.dialects import read_requests, switched_off, unread_resources
from dra_driver.planning.translation.fleet import Fleet
from dra_driver.planning.translation.limit_ranges import Bound
from dra_driver.planning.translation.misplaced import misplaced_settings
from dra_driver.planning.translation.reader import PodContainer, PodReader, blaming
from dra_driver.planning.translation.reuse import PodRequest, with_reuse

_MOST_REQUESTS = 128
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
    bounds: Callable[[Set[str]], Sequence[Bound]] = lambda _resources: ()
    """Those of the namespace's LimitRanges. It is told of resources that surely have one."""

    def claim_for(self, request: PodRequest) -> TranslatedClaim:
        """Raises ValueError."""
        by_device = min(request.counts.values()) < request.wanted.count
        round_up = self.round_up_shares
        claim = claim_for(
            request.wanted, self.fleet, self.driver, round_up=round_up, quotas=self.quotas, by_device=by_device
        )
        for problem in self.quotas.check_claim(claim.spec):
            raise ValueError(problem.message)
        return claim

    def reader(self, pod: object) -> PodReader:
        return PodReader(pod, self.settings, self.profile, self.main)


@dataclass(frozen=True)
class Translation:
    pod: Object
    """It keeps its annotations and labels."""
    templates: Mapping[str, Object]
    """The claims' specs, by the name of their template."""
    claims: Mapping[str, tuple[PodRequest, TranslatedClaim]]
    """By the pod's name for each."""
    reader: PodReader
    warnings: Sequence[Problem]

    @property
    def is_changed(self) -> bool:
        return bool(self.claims or any(self.reader.taken_resources.values()))

    @property
    def booked_mib(self) -> int:
        return sum(claim.booked_mib for _, claim in self.claims.values())


def translate(pod: Object, context: TranslationContext, name_template: Callable[[Object], str]) -> Translation:
    """Raises InvalidError."""
    reader = context.reader(pod)
    switches = context.settings.dialects
    asked = read_requests(reader, switches)
    if len(asked) > _MOST_REQUESTS:
        refuse("spec", f"more than {_MOST_REQUESTS} containers ask for GPUs")
    requests = with_reuse(asked, context.fleet)
    left = [*(() if switched_off(reader, switches) else unread_resources(reader)), *misplaced_settings(reader)]
    if not requests and not any(reader.taken_resources.values()):
        return Translation(pod, {}, {}, reader, abridged(left))
    if requests and reader.node:
        refuse("spec.nodeName", "keeps the pod from the scheduler, which alone allocates GPUs; use a nodeSelector")
    if len(requests) > _MOST_CLAIMS:
        refuse("spec.containers", f"more than {_MOST_CLAIMS} of them ask for GPUs of their own")
    all_names = (f"gpu-{number}" if number else "gpu" for number in count())
    free_names = (name for name in all_names if name not in reader.claim_names)
    claims: dict[str, tuple[PodRequest, TranslatedClaim]] = {}
    for request, name in zip(requests, free_names, strict=False):
        with blaming(request.path):
            claims[name] = request, context.claim_for(request)
    template_of = {name: name_template(claim.spec) for name, (_, claim) in claims.items()}
    spec = pod["spec"] | {key: list(pod["spec"][key]) for key in {each.place[0] for each in reader.containers}}
    for container in reader.containers:
        key, index = container.place
        taken = reader.taken_resources[container]
        uses = [use for name, (request, _) in claims.items() for use in _uses(container, name, request)]
        if uses or taken:
            spec[key][index] = with_resources(spec[key][index], taken, uses)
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
        claims=claims,
        reader=reader,
        warnings=abridged([*reader.warnings, *left, *about_claims]),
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


def _uses(container: PodContainer, claim: str, request: PodRequest) -> list[Object]:
    devices = request.counts.get(container, 0)
    if devices == request.wanted.count:
        return [{"name": claim}]
    return [{"name": claim, "request": request_name(number)} for number in range(devices)]
