"""Reading manifest files as kubectl does."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from dra_driver.cli.manifests.documents import parse_documents
from dra_driver.model.common.errors import DriverError, one_line, quote

_LARGEST_FILE = 16 << 20


def manifest_files(paths: Iterable[Path]) -> Iterator[Path]:
    """A directory stands for the manifests in it."""
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else []
        yield from [each for each in inside if each.suffix in (".yaml", ".yml", ".json")] or [path]


def read_manifests(path: Path) -> list[object]:
    """Every object in the file, or in standard input for `-`. Errors leave it to the caller to name the file."""
    return [each for document in read_documents(path)[1] for each in objects_in(document)]


def read_documents(path: Path) -> tuple[str, list[object]]:
    """The file's text, and its documents."""
    try:
        text = _read_text(path)
        documents = parse_documents(text)
    except DriverError as error:
        raise DriverError(one_line(str(error))) from None
    if not any(True for document in documents for _ in objects_in(document)):
        raise DriverError("holds no objects")
    return text, documents


def _read_text(path: Path) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
        if len(raw) > _LARGEST_FILE:
            raise DriverError(f"is larger than {_LARGEST_FILE >> 20} MiB; split it")
        # Files that were joined keep their byte-order marks.
        return raw.decode(json.detect_encoding(raw)).replace("\n\N{BYTE ORDER MARK}", "\n")
    except IsADirectoryError:
        raise DriverError("the directory holds no .yaml, .yml or .json file") from None
    except OSError as error:
        raise DriverError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise DriverError(f"byte {error.start} is not {error.encoding.upper()} text; save the file as UTF-8") from None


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
