"""The one translation: a pod, and the same pod with claims in place of what it asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from dra_driver.model.api.gpu_request import GpuRequest, Range
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import Problem, abridged
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.quota import MEMORY_LIMIT, Quotas
from dra_driver.planning.translation.claims import TranslatedClaim, claim_for
from dra_driver.planning.translation.dialects import read_wants
from dra_driver.planning.translation.fleet import Fleet
from dra_driver.planning.translation.reading import PodReader, Surroundings, Want, blaming, refuse

_MOST_CLAIMS = 32


@dataclass(frozen=True)
class Context:
    driver: str
    settings: TranslationSettings
    fleet: Fleet
    profile: Callable[[str], ProfileSpec | None]
    """By name, in the pod's namespace."""
    main: str | None = None
    round_up_shares: bool = False
    quotas: Quotas = field(default_factory=Quotas)

    def claim_for(self, ask: GpuRequest) -> TranslatedClaim:
        """Raises ValueError."""
        claim = claim_for(ask, self.fleet, self.driver, round_up=self.round_up_shares, quotas=self.quotas)
        for problem in self.quotas.check_claim(claim.spec, {MEMORY_LIMIT} if self.settings.memory_quota else set()):
            if not problem.warning:
                raise ValueError(problem.message)
        return claim

    def reading(self, pod: object) -> PodReader:
        return PodReader(pod, Surroundings(self.settings.memory_units, self.profile, self.main))


@dataclass(frozen=True)
class Translation:
    pod: Object
    """It keeps its annotations and labels."""
    templates: Mapping[str, Object]
    """The claims' specs, by the name of their template."""
    booked_mib: int
    reading: PodReader
    warnings: Sequence[Problem]


def translate(pod: Object, context: Context, name_template: Callable[[Object], str]) -> Translation | None:
    """None if there is nothing to translate. Raises InvalidError."""
    reading = context.reading(pod)
    wants = _reusing(read_wants(reading, context.settings.dialects))
    if not wants and not any(reading.taken_resources.values()):
        return None
    if wants and reading.node:
        refuse("spec.nodeName", "keeps the pod from the scheduler, which alone allocates GPUs; use a nodeSelector")
    if len(wants) > _MOST_CLAIMS:
        refuse("spec.containers", f"more than {_MOST_CLAIMS} of them ask for GPUs of their own")
    free_names = (name for n in count() if (name := f"gpu-{n}" if n else "gpu") not in reading.claim_names)
    claims: dict[str, tuple[Want, TranslatedClaim]] = {}
    for want, name in zip(wants, free_names, strict=False):
        with blaming(want.path):
            claims[name] = want, context.claim_for(want.ask)
    template_of = {name: name_template(claim.spec) for name, (_, claim) in claims.items()}
    spec = dict(pod["spec"])
    for container in reading.containers:
        (key, index) = container.place
        taken = reading.taken_resources[container]
        uses = [{"name": name} for name, (want, _) in claims.items() if container in want.containers]
        if uses or taken:
            spec[key] = [*spec[key][:index], with_resources(spec[key][index], taken, uses), *spec[key][index + 1 :]]
    if entries := [{"name": name, "resourceClaimTemplateName": template} for name, template in template_of.items()]:
        spec["resourceClaims"] = [*(spec.get("resourceClaims") or ()), *entries]
    if reading.takes_scheduler:
        del spec["schedulerName"]
    if reading.node_selector:
        spec["nodeSelector"] = reading.node_selector | (spec.get("nodeSelector") or {})
    about_claims = (
        Problem(want.path, text, warning=True) for want, claim in claims.values() for text in claim.warnings
    )
    return Translation(
        pod=pod | {"spec": spec},
        templates={template_of[name]: claim.spec for name, (_, claim) in claims.items()},
        booked_mib=sum(claim.booked_mib for _, claim in claims.values()),
        reading=reading,
        warnings=abridged([*reading.warnings, *about_claims]),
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


def _reusing(wants: Sequence[Want]) -> list[Want]:
    """A claim is held for the pod's life. So an init container borrows one that is idle while it runs, if it can."""
    lasting = [want for want in wants if not all(each.runs_alone for each in want.containers)]
    passing = [want for want in wants if want not in lasting]
    for want in sorted(passing, key=lambda want: -sum(_covers(want.ask, other.ask) for other in passing)):
        for index, other in enumerate(lasting):
            is_idle = not any(each.is_sidecar or each in want.containers for each in other.containers)
            if is_idle and _covers(other.ask, want.ask):
                lasting[index] = replace(other, containers=(*other.containers, *want.containers))
                break
        else:
            lasting.append(want)
    return lasting
