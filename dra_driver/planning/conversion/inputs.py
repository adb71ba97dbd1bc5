"""The manifests that were given together, which may refer to each other."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from dra_driver.model.common.decoding import Lenient, decode
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.objects import Object


class _Metadata(Lenient):
    name: str = ""
    namespace: str = ""
    annotations: dict[str, Any] | None = None


class Header(Lenient):
    api_version: str
    kind: str
    metadata: _Metadata = _Metadata()
    spec: dict[str, Any] | None = None

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Input(NamedTuple):
    header: Header
    manifest: Object


class Inputs:
    def __init__(self, manifests: Iterable[Any]) -> None:
        self._by_kind = defaultdict[str, list[Input]](list)
        self._by_name = defaultdict[tuple[str, str, str], dict[str, Input]](dict)
        """By group, kind and name, and then by namespace."""
        for manifest in manifests:
            with suppress(InvalidError):  # whoever reads that one reports it
                found = Input(decode(Header, manifest), manifest)
                header = found.header
                self._by_kind[header.kind].append(found)
                self._by_name[header.group, header.kind, header.metadata.name].setdefault(
                    header.metadata.namespace, found
                )

    def of_kind(self, kind: str) -> Sequence[Input]:
        return self._by_kind.get(kind, ())

    def find(self, groups: Sequence[str], namespace: str, kind: str, name: str) -> Input | None:
        """A manifest with no namespace is for whichever it is applied to."""
        named = [self._by_name.get((group, kind, name), {}) for group in groups]
        near = (each.get(namespace) for each in named)
        others = (each.get("") if namespace else next(iter(each.values()), None) for each in named)
        return next(filter(None, (*near, *others)), None)
