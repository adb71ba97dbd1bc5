"""The cluster that manifests are meant for: a real one, or one that options and the manifests themselves describe."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from dra_driver.cli.manifests.files import read_manifests
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import Dialects, TranslationSettings
from dra_driver.model.common.decoding import Lenient, decode
from dra_driver.model.common.errors import DriverError, quote, suggest
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY, OPTIONAL_GATES
from dra_driver.planning.conversion.inputs import Inputs
from dra_driver.planning.translation.fleet import Fleet, fleet_of, kind_of

if TYPE_CHECKING:
    from dra_driver.cli.kubectl.cluster import Cluster


class _Values(Lenient):
    translate: TranslationSettings = TranslationSettings()


@dataclass(frozen=True)
class Target:
    settings: TranslationSettings
    gates: Set[str]
    fleet: Fleet
    stored_profile: Callable[[str, str], ProfileSpec | None] = lambda _namespace, _name: None
    """By namespace and name."""


def read_values(path: Path | None) -> TranslationSettings | None:
    try:
        return decode(_Values, read_manifests(path)[0]).translate if path else None
    except DriverError as error:
        raise DriverError(f"{path}: {error}") from None


def with_dialects(settings: TranslationSettings, on: Sequence[str], off: Sequence[str]) -> TranslationSettings:
    switches = dict.fromkeys(on, True) | dict.fromkeys(off, False)
    for name in switches.keys() - Dialects.model_fields.keys():
        raise DriverError(f"unknown dialect {quote(name)}; {suggest(name, Dialects.model_fields)}")
    return settings.model_copy(update={"dialects": settings.dialects.model_copy(update=switches)})


def described(inputs: Inputs, values: TranslationSettings | None, gates: Set[str], slots: int = 0) -> Target:
    settings = values or TranslationSettings()
    pools = [each.manifest for each in inputs.of_kind("GPUPool")]
    fleet = fleet_of((), pools, settings.models, has_capacity=CONSUMABLE_CAPACITY in gates, slots=slots)
    return Target(settings, gates, fleet)


def of_cluster(cluster: "Cluster", inputs: Inputs, values: TranslationSettings | None, driver: str) -> Target:
    from dra_driver.kube.api import POOLS
    from dra_driver.kube.features import keeps_capacity, probe_features
    from dra_driver.kube.profiles import find_profile

    settings = values or cluster.translation_settings()
    # Only an administrator may try slices, and only an administrator's manifests need the other gates.
    features = cluster.optional(None, partial(probe_features, cluster.api, driver=driver, node="probe"))
    gates = set(features.gates if features else OPTIONAL_GATES)
    if not (features or keeps_capacity(cluster.api, cluster.namespace)):
        gates.remove(CONSUMABLE_CAPACITY)
    kinds = [kind_of(each) for each in cluster.devices() if each.driver == driver]
    pools = [*cluster.items(POOLS), *(each.manifest for each in inputs.of_kind("GPUPool"))]
    fleet = fleet_of(kinds, pools, settings.models, has_capacity=CONSUMABLE_CAPACITY in gates)
    profile = cache(lambda namespace, name: find_profile(cluster.api, namespace or cluster.namespace, name))
    return Target(settings, gates, fleet, profile)
