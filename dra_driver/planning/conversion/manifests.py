"""Chooses the conversion for each manifest, and resolves references between manifests."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dra_driver.model.api.profile import ProfileSpec, parse_profile
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common import names
from dra_driver.model.common.decoding import Lenient, decode, field_path
from dra_driver.model.common.errors import InvalidError, Problem, errors_under, refuse
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim_spec import AnyClaimSpec, Selecting
from dra_driver.planning.conversion import old_claims, old_parameters
from dra_driver.planning.conversion.hami_claims import HAMI, from_hami, selects_hami, with_our_selectors
from dra_driver.planning.conversion.workloads import Workload
from dra_driver.planning.translation.fleet import Fleet
from dra_driver.planning.translation.pods import TranslationContext

_V1 = "resource.k8s.io/v1"
_PROFILE_GROUPS = (names.API_GROUP, "tensor-fusion.ai")


class _Metadata(Lenient):
    name: str = ""
    namespace: str = ""
    annotations: dict[str, Any] | None = None


class _Header(Lenient):
    api_version: str
    kind: str
    metadata: _Metadata = _Metadata()
    spec: dict[str, Any] | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


@dataclass(frozen=True)
class Conversion:
    manifest: Object | None
    """None if it is no longer needed."""
    templates: Sequence[Object] = ()
    """New ones, which it needs."""
    warnings: Sequence[Problem] = ()


@dataclass
class Converter:
    manifests: Sequence[Any]
    driver: str
    settings: TranslationSettings
    fleet: Fleet
    stored_profile: Callable[[str, str], ProfileSpec | None] = lambda _namespace, _name: None
    """For those that are not among the manifests."""
    round_up_shares: bool = False
    _known: list[tuple[_Header, Object]] = field(default_factory=list)
    _made: set[tuple[str, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        for manifest in self.manifests:
            with suppress(InvalidError):  # `convert` reports that
                self._known.append((decode(_Header, manifest), manifest))

    def convert(self, manifest: Any) -> Conversion:
        """Raises InvalidError."""
        header = decode(_Header, manifest)
        if header.group == "resource.k8s.io":
            return self._resource(header, manifest)
        if header.group == old_parameters.GROUP and header.kind in old_parameters.KINDS:
            return self._old_parameters(header, manifest)
        if header.group == _PROFILE_GROUPS[1] and header.kind == "WorkloadProfile":
            spec, dropped = _profile_spec(header)
            return Conversion(manifest | {"apiVersion": names.API_VERSION, "spec": spec}, warnings=dropped)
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

    def _find(self, groups: Sequence[str], namespace: str, kind: str, name: str) -> tuple[_Header, Object] | None:
        """A manifest with no namespace is for whichever it is applied to."""
        named = [
            it for it in self._known if it[0].group in groups and (it[0].kind, it[0].metadata.name) == (kind, name)
        ]
        near = [it for it in named if it[0].metadata.namespace == namespace]
        return next(iter(near or (it for it in named if "" in (namespace, it[0].metadata.namespace))), None)

    def _profile(self, namespace: str, name: str) -> ProfileSpec | None:
        if not (found := self._find(_PROFILE_GROUPS, namespace, "WorkloadProfile", name)):
            return self.stored_profile(namespace, name)
        header, _ = found
        return parse_profile(name, header.spec if header.group == names.API_GROUP else _profile_spec(header)[0])

    def _old_parameters(self, header: _Header, manifest: Object) -> Conversion:
        """They go into the claims that name them. If none does, they become a template of the same name."""
        for other, _ in self._known:
            spec = other.spec or {}
            inner = spec.get("spec") if other.kind == "ResourceClaimTemplate" else spec
            reference = inner.get("parametersRef") if isinstance(inner, dict) else None
            if (
                isinstance(reference, dict)
                and self._parameters(other, reference.get("kind"), reference.get("name")) is manifest
            ):
                return Conversion(None)
        converted = old_parameters.convert_parameters(manifest, self.driver)
        template = _template(manifest.get("metadata") or {}, old_claims.spec_of(converted, self.driver))
        return Conversion(template, warnings=converted.warnings)

    def _parameters(self, claim: _Header, kind: object, name: object) -> Object | None:
        found = self._find([old_parameters.GROUP], claim.metadata.namespace, str(kind), str(name))
        return found[1] if found and kind in old_parameters.KINDS else None

    def _resource(self, header: _Header, manifest: Object) -> Conversion:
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

    def _claim_spec(self, header: _Header, spec: Any) -> tuple[Object, list[Problem]]:
        decode(AnyClaimSpec, spec)
        if "resourceClassName" in spec:
            return old_claims.from_classic(spec, partial(self._parameters, header), self.driver)
        if not (devices := spec.get("devices")):
            return spec, []
        if requests := devices.get("requests"):
            devices = devices | {"requests": list(map(old_claims.with_exactly, requests))}
        classes = {
            it.metadata.name for it, _ in self._known if it.kind == "DeviceClass" and selects_hami(it.spec or {})
        }
        with errors_under("devices"):
            devices, moving = old_claims.with_parameters_converted(devices, self.driver)
            devices, sharing = from_hami(devices, {HAMI, *classes}, self.driver, has_capacity=self.fleet.has_capacity)
        return spec | {"devices": devices}, [warning.under("devices") for warning in (*moving, *sharing)]


def _template(metadata: Object, spec: Object) -> Object:
    return {"apiVersion": _V1, "kind": "ResourceClaimTemplate", "metadata": metadata, "spec": {"spec": spec}}


def _profile_spec(theirs: _Header) -> tuple[Object, list[Problem]]:
    """TensorFusion's, less what has no meaning here."""
    known = {each.alias for each in ProfileSpec.model_fields.values()}
    spec = theirs.spec or {}
    dropped = {key: "the driver has nothing like it" for key in spec if key not in known}
    if "autoScalingConfig" in spec:
        dropped["autoScalingConfig"] = "converted pods have fixed amounts; kubectl gpu rightsize gives advice"
    warnings = [Problem(field_path(["spec", key]), f"is dropped: {why}", warning=True) for key, why in dropped.items()]
    return {key: value for key, value in spec.items() if key not in dropped}, warnings
