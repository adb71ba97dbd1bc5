"""What the webhook would say of the pods that an object makes."""

from collections.abc import Iterator
from dataclasses import replace

from dra_driver.model.api.profile import ProfileSpec, parse_profile
from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import InvalidError, Problem, quote
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.kueue import has_kueue_labels
from dra_driver.planning.conversion import kserve
from dra_driver.planning.translation import kueue, mutation
from dra_driver.planning.translation.fleet import fleet_of
from dra_driver.planning.translation.pod_templates import labels_of, misplaced_annotations, pods_in
from dra_driver.planning.translation.pods import TranslationContext

_ANY_PROFILE = {"resources": {"requests": {"vram": "1Gi"}}}


def check_pods(manifest: Object, context: TranslationContext, *, knows_cluster: bool) -> Iterator[Problem]:
    """Without a cluster, what its pools and profiles could put right is only a warning."""
    pods = pods_in(manifest)
    for location, template in (pods | kserve.components(manifest)).items():
        pod = kueue.as_admitted(template) if location and has_kueue_labels(labels_of(manifest)) else template
        problems = _verdict(pod, context) if knows_cluster else _without_cluster(pod, context)
        yield from (problem.under(field_path(location)) for problem in problems)
    yield from misplaced_annotations(manifest, pods)


def _verdict(pod: Object, context: TranslationContext) -> list[Problem]:
    try:
        return list(mutation.created(pod, context)[1])
    except InvalidError as error:
        return list(error.problems)


def _without_cluster(pod: Object, context: TranslationContext) -> list[Problem]:
    unseen: list[str] = []

    def any_profile(name: str) -> ProfileSpec:
        if found := context.profile(name):
            return found
        unseen.append(name)
        return parse_profile(name, _ANY_PROFILE)

    hoping = replace(context, profile=any_profile)
    problems = _verdict(pod, hoping)
    errors = [each for each in problems if not each.warning]
    if errors and not context.fleet.has_capacity:
        with_slots = fleet_of((), (), context.settings.models, has_capacity=False, slots=1)
        fleet = replace(context.fleet, assumed=with_slots.assumed)
        problems = _verdict(pod, replace(hoping, fleet=fleet))
        if all(each.warning for each in problems) and not unseen:
            unless = "is refused unless the cluster has such a pool, or the gate (say so with --gates or --cluster)"
            problems += (Problem(each.path, f"{unless}: it {each.message}", warning=True) for each in errors)
    needs = (f"needs the WorkloadProfile {quote(name)}, which is not in the input" for name in dict.fromkeys(unseen))
    return [*problems, *(Problem("", message, warning=True) for message in needs)]
