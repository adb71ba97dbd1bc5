"""Reading manifest files as kubectl does."""

import json
import sys
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from dra_driver.model.errors import DriverError, quote

_PASTING_HINTS = {
    "\N{NO-BREAK SPACE}": "replace the no-break space on this line or the one before with a plain space",
    "\t": "indent with spaces, not tabs",
    "```": "remove the Markdown fence",
}


class _Loader(yaml.SafeLoader):
    """Keys and dates stay text, as in JSON. A key given twice is an error, since one value would be lost."""

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "flattened"):
            node.flattened = True  # type: ignore[attr-defined]
            seen = set()
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
                if key.tag == "tag:yaml.org,2002:merge":
                    continue
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{quote(key.value)} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        super().flatten_mapping(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _loader, node: node.value)


def manifest_files(paths: Iterable[Path]) -> Iterator[Path]:
    """A directory stands for the manifests in it."""
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() else []
        yield from [each for each in inside if each.suffix in (".yaml", ".yml", ".json")] or [path]


def read_manifests(path: Path) -> list[object]:
    """Every object in the file, or in standard input for `-`. Errors leave it to the caller to name the file."""
    try:
        raw = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))
        objects = [each for document in _documents(text) for each in _items(document)]
    except IsADirectoryError:
        raise DriverError("the directory holds no .yaml, .yml or .json file") from None
    except OSError as error:
        raise DriverError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise DriverError(f"byte {error.start} is not {error.encoding.upper()} text; save the file as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        raise DriverError(_explain(error, text)) from None
    except (yaml.YAMLError, ValueError) as error:
        raise DriverError(f"not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise DriverError("is nested too deeply to be a manifest") from None
    if not objects:
        raise DriverError("holds no objects")
    return objects


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark or error.context_mark
    if not mark:
        return f"not valid YAML: {error.problem}"
    # Pasted text brings characters that cannot be seen, and the parser may stumble only a line later.
    nearby = "\n".join(text.splitlines()[max(mark.line - 1, 0) : mark.line + 1])
    hint = next((f"; {hint}" for culprit, hint in _PASTING_HINTS.items() if culprit in nearby), "")
    return f"line {mark.line + 1}, column {mark.column + 1}: not valid YAML: {error.problem}{hint}"


def _documents(text: str) -> list[object]:
    try:
        return list(yaml.load_all(text, _Loader))
    except yaml.scanner.ScannerError as error:
        try:
            return [json.loads(text)]  # JSON may be indented with tabs, which YAML forbids
        except ValueError:
            raise error from None


def _items(document: object) -> Iterator[object]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document:
        items = document["items"] or []
        for item in items if isinstance(items, list) else [items]:
            yield from _items(item)
    elif document is not None:
        yield document


def describe(manifest: object, number: int) -> str:
    """`Kind/name`, or else its place in the file."""
    if isinstance(manifest, dict) and isinstance(metadata := manifest.get("metadata"), dict):
        kind, name = manifest.get("kind"), metadata.get("name")
        if isinstance(kind, str) and isinstance(name, str):
            return quote(f"{kind}/{name}").strip('"')
    return f"object {number}"
