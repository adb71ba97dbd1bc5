"""All that `validate` checks of one object, in the order in which a cluster would."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dra_driver.cli.manifests.dry_run import DryRun
from dra_driver.cli.manifests.schemas import check_fields, check_version, is_built_in
from dra_driver.cli.manifests.target import Target
from dra_driver.model.api.parameters import ALL_KINDS
from dra_driver.model.api.profile import ProfileSpec, parse_profile
from dra_driver.model.common.errors import Problem, abridged
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.common.objects import Object
from dra_driver.planning.conversion.inputs import Inputs
from dra_driver.planning.translation.pods import TranslationContext
from dra_driver.planning.validation.api_server import check_rules
from dra_driver.planning.validation.pods import check_pods
from dra_driver.planning.webhooks.validation import check_manifest


@dataclass(frozen=True)
class Validator:
    inputs: Inputs
    driver: str
    target: Target
    round_up_shares: bool
    dry_run: DryRun | None

    def check(self, manifest: Any) -> list[Problem]:
        """A step that finds an error is the last, since the next may count on what it checks."""
        problems: list[Problem] = []
        for step in self._steps(manifest):
            problems = abridged([*problems, *step])
            if not all(each.warning for each in problems):
                break
        return problems

    def _steps(self, manifest: Any) -> Iterator[list[Problem]]:
        own_checks = partial(check_manifest, manifest, self.driver, self.target.gates)
        header = [manifest.get(key) for key in ("apiVersion", "kind")] if isinstance(manifest, dict) else [None]
        if not all(isinstance(each, str) for each in header) or manifest["kind"] in ALL_KINDS:
            yield own_checks()
        if not self.dry_run:
            yield list(check_version(manifest))
        fields = abridged(check_fields(manifest))
        # The cluster knows best which fields it has.
        yield [each for each in fields if not (self.dry_run and each.warning)]
        clean = _without_nulls(manifest)
        yield own_checks() + abridged(check_rules(clean, is_built_in=is_built_in(manifest)))
        yield abridged(check_pods(clean, self._context(clean), knows_cluster=bool(self.dry_run)))
        if self.dry_run:
            yield list(self.dry_run.check(manifest))

    def _context(self, manifest: Object) -> TranslationContext:
        target = self.target
        fleet = replace(target.fleet, is_binding=bool(self.dry_run))
        profile = partial(self._profile, manifest["metadata"].get("namespace", ""))
        return TranslationContext(self.driver, target.settings, fleet, profile, round_up_shares=self.round_up_shares)

    def _profile(self, namespace: str, name: str) -> ProfileSpec | None:
        found = self.inputs.find([API_GROUP], namespace, "WorkloadProfile", name)
        return parse_profile(name, found.header.spec) if found else self.target.stored_profile(namespace, name)


def _without_nulls(value: Any, parent: str = "") -> Any:
    """To the API server a null field is absent, and a null entry of a list or of labels is empty."""
    if isinstance(value, list):
        return [{} if each is None else _without_nulls(each) for each in value]
    if not isinstance(value, dict):
        return value
    if parent in ("labels", "annotations", "matchLabels", "nodeSelector"):
        return {key: "" if each is None else each for key, each in value.items()}
    return {key: _without_nulls(each, key) for key, each in value.items() if each is not None}
