"""Chooses the conversion for each manifest, and resolves references between manifests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from dra_driver.model.api.profile import ProfileSpec, parse_profile
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common import names
from dra_driver.model.common.decoding import decode, field_path
from dra_driver.model.common.errors import Problem, errors_under, refuse
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim_spec import AnyClaimSpec, Selecting
from dra_driver.planning.conversion import old_claims, old_parameters
from dra_driver.planning.conversion.hami_claims import HAMI, from_hami, selects_hami, with_our_selectors
from dra_driver.planning.conversion.inputs import Header, Inputs
from dra_driver.planning.conversion.left_behind import limits_left
from dra_driver.planning.conversion.workloads import Workload
from dra_driver.planning.translation.fleet import Fleet
from dra_driver.planning.translation.pods import TranslationContext

_V1 = "resource.k8s.io/v1"
_PROFILE_GROUPS = (names.API_GROUP, "tensor-fusion.ai")


@dataclass(frozen=True)
class Conversion:
    manifest: Object | None
    """None if it is no longer needed."""
    templates: Sequence[Object] = ()
    """New ones, which it needs."""
    warnings: Sequence[Problem] = ()


@dataclass
class Converter:
    inputs: Inputs
    driver: str
    settings: TranslationSettings
    fleet: Fleet
    stored_profile: Callable[[str, str], ProfileSpec | None] = lambda _namespace, _name: None
    """For those that are not among the manifests."""
    round_up_shares: bool = False
    _made: set[tuple[str, str]] = field(default_factory=set)

    @cached_property
    def _referenced(self) -> set[int]:
        """The identities of the old parameters that a claim names."""
        found = []
        for claim, _ in (*self.inputs.of_kind("ResourceClaim"), *self.inputs.of_kind("ResourceClaimTemplate")):
            spec = claim.spec or {}
            inner = spec.get("spec") if claim.kind == "ResourceClaimTemplate" else spec
            reference = inner.get("parametersRef") if isinstance(inner, dict) else None
            if isinstance(reference, dict):
                found.append(self._parameters(claim, reference.get("kind"), reference.get("name")))
        return set(map(id, found))

    @cached_property
    def _hami_classes(self) -> set[str]:
        classes = (each.header for each in self.inputs.of_kind("DeviceClass"))
        return {HAMI, *(each.metadata.name for each in classes if selects_hami(each.spec or {}))}

    def convert(self, manifest: Any) -> Conversion:
        """Raises InvalidError."""
        header = decode(Header, manifest)
        if header.group == "resource.k8s.io":
            return self._resource(header, manifest)
        if header.group == old_parameters.GROUP and header.kind in old_parameters.KINDS:
            return self._old_parameters(manifest)
        if header.group == _PROFILE_GROUPS[1] and header.kind == "WorkloadProfile":
            spec, dropped = _profile_spec(header)
            return Conversion(manifest | {"apiVersion": names.API_VERSION, "spec": spec}, warnings=dropped)
        if header.api_version == "v1" and header.kind in ("ResourceQuota", "LimitRange"):
            return Conversion(manifest, warnings=list(limits_left(manifest, self.settings)))
        if header.kind == "CustomResourceDefinition":
            return Conversion(manifest)
        namespace = header.metadata.namespace
        profile = partial(self._profile, namespace)
        context = TranslationContext(
            self.driver, self.settings, self.fleet, profile, round_up_shares=self.round_up_shares
        )
        workload = Workload(manifest, context)
        converted = workload.converted()
        new = {name: spec for name, spec in workload.templates.items() if (namespace, name) not in self._made}
        self._made |= {(namespace, name) for name in new}
        place = {"namespace": namespace} if namespace else {}
        return Conversion(converted, [_template({"name": k} | place, v) for k, v in new.items()], workload.warnings)

    def _profile(self, namespace: str, name: str) -> ProfileSpec | None:
        if not (found := self.inputs.find(_PROFILE_GROUPS, namespace, "WorkloadProfile", name)):
            return self.stored_profile(namespace, name)
        header, _ = found
        return parse_profile(name, header.spec if header.group == names.API_GROUP else _profile_spec(header)[0])

    def _old_parameters(self, manifest: Object) -> Conversion:
        """They go into the claims that name them. If none does, they become a template of the same name."""
        if id(manifest) in self._referenced:
            return Conversion(None)
        converted = old_parameters.convert_parameters(manifest, self.driver)
        template = _template(manifest.get("metadata") or {}, old_claims.spec_of(converted, self.driver))
        return Conversion(template, warnings=converted.warnings)

    def _parameters(self, claim: Header, kind: object, name: object) -> Object | None:
        found = self.inputs.find([old_parameters.GROUP], claim.metadata.namespace, str(kind), str(name))
        return found[1] if found and kind in old_parameters.KINDS else None

    def _resource(self, header: Header, manifest: Object) -> Conversion:
        spec = header.spec or {}
        path = "spec.spec" if header.kind == "ResourceClaimTemplate" else "spec"
        if header.kind == "ResourceClass":
            refuse("kind", "ResourceClass is gone from Kubernetes, and the chart brings the DeviceClasses; remove it")
        if header.kind not in ("DeviceClass", "ResourceClaim", "ResourceClaimTemplate"):
            return Conversion(manifest)
        if (header.kind, header.metadata.name) == ("DeviceClass", HAMI):
            return Conversion(None)
        with errors_under(path):
            if header.kind == "DeviceClass":
                decode(Selecting, spec)
                new = with_our_selectors(spec, self.driver)
                warnings = list[Problem]()
            elif header.kind == "ResourceClaim":
                new, warnings = self._claim_spec(header, spec)
            else:
                inner, warnings = self._claim_spec(header, spec.get("spec"))
                new = spec | {"spec": inner}
        return Conversion(manifest | {"apiVersion": _V1, "spec": new}, warnings=[it.under(path) for it in warnings])

    def _claim_spec(self, header: Header, spec: Any) -> tuple[Object, list[Problem]]:
        decode(AnyClaimSpec, spec)
        if "resourceClassName" in spec:
            return old_claims.from_classic(spec, partial(self._parameters, header), self.driver)
        if not (devices := spec.get("devices")):
            return spec, []
        if requests := devices.get("requests"):
            devices = devices | {"requests": list(map(old_claims.with_exactly, requests))}
        with errors_under("devices"):
            devices, moving = old_claims.with_parameters_converted(devices, self.driver)
            devices, sharing = from_hami(devices, self._hami_classes, self.driver, has_capacity=self.fleet.has_capacity)
        return spec | {"devices": devices}, [warning.under("devices") for warning in (*moving, *sharing)]


def _template(metadata: Object, spec: Object) -> Object:
    return {"apiVersion": _V1, "kind": "ResourceClaimTemplate", "metadata": metadata, "spec": {"spec": spec}}


def _profile_spec(theirs: Header) -> tuple[Object, list[Problem]]:
    """TensorFusion's, less what has no meaning here."""
    known = {each.alias for each in ProfileSpec.model_fields.values()}
    spec = theirs.spec or {}
    dropped = {key: "the driver has nothing like it" for key in spec if key not in known}
    if "autoScalingConfig" in spec:
        dropped["autoScalingConfig"] = "converted pods have fixed amounts; kubectl gpu rightsize gives advice"
    warnings = [Problem(field_path(["spec", key]), f"is dropped: {why}", warning=True) for key, why in dropped.items()]
    return {key: value for key, value in spec.items() if key not in dropped}, warnings
