"""Reading manifest files as kubectl does."""

import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from dra_driver.cli.manifests.documents import ManifestFile, parse_file
from dra_driver.model.common.errors import DriverError, one_line, quote

_LARGEST_FILE = 64 << 20


def manifest_files(paths: Iterable[Path]) -> Iterator[Path]:
    """A directory stands for the manifests in it."""
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else []
        yield from [each for each in inside if each.suffix in (".yaml", ".yml", ".json")] or [path]


def read_manifests(path: Path) -> list[object]:
    return manifests_in(read_file(path))


def read_file(path: Path) -> ManifestFile:
    """Or standard input, for `-`. Errors leave it to the caller to name the file."""
    try:
        file = parse_file(_read_text(path))
    except DriverError as error:
        raise DriverError(one_line(str(error))) from None
    if not manifests_in(file):
        raise DriverError("holds no objects")
    before, replaced, _ = file.text.partition("\N{REPLACEMENT CHARACTER}")
    if replaced:
        line = 1 + before.count("\n")
        file.warn(f"line {line}: kubectl reads what is not UTF-8 as U+FFFD; save the file as UTF-8")
    return file


def _read_text(path: Path) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except IsADirectoryError:
        raise DriverError("the directory holds no .yaml, .yml or .json file") from None
    except OSError as error:
        raise DriverError(f"cannot be read: {error.strerror}") from None
    if len(raw) > _LARGEST_FILE:
        raise DriverError(f"is larger than {_LARGEST_FILE >> 20} MiB; split it")
    return raw.decode("utf-16" if raw.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig", errors="replace")


def manifests_in(file: ManifestFile) -> list[object]:
    return [each for document in file.documents for each in objects_in(document.value)]


def objects_in(document: object) -> Iterator[object]:
    """The items of a typed list, such as a ResourceClaimList, may leave their kind to it."""
    if isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document:
        kind = document["kind"]
        items = document["items"] or []
        implied = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
        for item in items if isinstance(items, list) else [items]:
            is_bare = isinstance(item, dict) and kind != "List" and not item.keys() & implied.keys()
            yield from objects_in(implied | item if is_bare else item)
    elif document is not None:
        yield document


def describe(manifest: object, number: int) -> str:
    """`Kind/name`, or else its place in the file."""
    match manifest:
        case {"kind": str(kind), "metadata": {"name": str(name)}}:
            return quote(f"{kind}/{name}").strip('"')
    return f"object {number}"
