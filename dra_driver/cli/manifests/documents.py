"""YAML or JSON text as JSON's values, within limits that keep a small file from becoming a large one."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import yaml

from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.json_text import DEEPEST

_MOST_REPEATED = 4 << 20
_LONGEST_NUMBER = 100
_TOO_DEEP = f"is nested too deeply to be a manifest: more than {DEEPEST} levels"
_TAG = "tag:yaml.org,2002:"
_NOT_JSON_SPACE = re.compile(r"[^ \t\r\n]")
_PASTING_HINTS = {
    "\N{NO-BREAK SPACE}": "replace the no-break space on this line or the one before with a plain space",
    "\t": "indent with spaces, not tabs",
    "```": "remove the Markdown fence",
}


class _Loader(yaml.SafeLoader):
    """Keys and dates stay text, as in JSON. A key given twice is an error, since one value would be lost."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._size = self._repeated = 0
        self._anchored_sizes: dict[yaml.Node, int] = {}

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        """The scanner reads ahead, and slows down with each bracket that is open."""
        if self.flow_level >= DEEPEST:
            raise DriverError(_TOO_DEEP)
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Counts what each alias stands for, before anything is built from it."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        before = self._size
        self._depth += 1
        if self._depth > DEEPEST:
            raise DriverError(_TOO_DEEP)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._repeat(node, event.start_mark)
        else:
            self._size += 1 + len(getattr(event, "value", ""))
            if event.anchor:
                self._anchored_sizes[node] = self._size - before
        return node

    def _repeat(self, node: yaml.Node, mark: Any) -> None:
        if node not in self._anchored_sizes:
            raise DriverError(f"{_place(mark)}: this alias is inside its own anchor, and so never ends; remove it")
        self._size += self._anchored_sizes[node]
        self._repeated += self._anchored_sizes[node]
        if self._repeated > _MOST_REPEATED:
            raise DriverError(f"{_place(mark)}: aliases repeat more than {_MOST_REPEATED >> 20} MiB; use fewer")

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "flattened"):
            node.flattened = True  # type: ignore[attr-defined]
            seen = set()
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
                if key.tag == f"{_TAG}merge":
                    continue
                if key.value in seen:
                    problem = f"{quote(key.value)} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        super().flatten_mapping(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def construct_typed_scalar(self, node: yaml.ScalarNode) -> object:
        """kubectl has no base 60, and Python's numbers have no end: both stay text."""
        text = str(self.construct_scalar(node))
        if ":" in text or len(text) > _LONGEST_NUMBER:
            return text
        try:
            return yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        except (ValueError, LookupError):
            problem = f"{quote(text)} is no {node.tag.removeprefix(_TAG)}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


for _tags, _constructor in (
    (("bool", "int", "float"), _Loader.construct_typed_scalar),
    (("timestamp", "value"), _Loader.construct_yaml_str),
    (("set",), _Loader.construct_yaml_map),
    (("omap", "pairs"), _Loader.construct_yaml_seq),
):
    for _name in _tags:
        _Loader.add_constructor(_TAG + _name, _constructor)


def parse_documents(text: str) -> list[object]:
    """Raises DriverError."""
    documents = _load(text)
    for document in documents:
        _check_depth(document)
    return documents


def _load(text: str) -> list[object]:
    """JSON is tried first, as kubectl does: YAML forbids its tabs, and misreads some of its numbers and escapes."""
    try:
        return list(_json_documents(text))
    except ValueError as error:
        not_json = error
    try:
        return list(yaml.load_all(text, _Loader))
    except yaml.YAMLError as error:
        if re.match(r'\s*\{\s*"', text) and isinstance(not_json, json.JSONDecodeError):
            place = f"line {not_json.lineno}, column {not_json.colno}"
            raise DriverError(f"{place}: not valid JSON: {not_json.msg}") from None
        raise DriverError(_explain(error, text)) from None
    except (ValueError, OverflowError) as error:  # an escape that is no character
        raise DriverError(f"not valid YAML: {error}") from None
    except RecursionError:  # a chain of merge keys
        raise DriverError(_TOO_DEEP) from None


def _json_documents(text: str) -> Iterator[object]:
    """One after another, as jq prints them."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique)
    position = 0
    while start := _NOT_JSON_SPACE.search(text, position):
        if start[0] != "{":
            raise json.JSONDecodeError("Expecting an object", text, start.start())
        try:
            document, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise DriverError(_TOO_DEEP) from None
        yield document


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise DriverError(f"not valid JSON: {quote(key)} is given twice")
    return mapping


def _check_depth(document: object) -> None:
    """For JSON, and for YAML whose aliases nest deeper than its text."""
    level = [document]
    for _ in range(DEEPEST):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [value for each in containers for value in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise DriverError(_TOO_DEEP)


def _place(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}"


def _explain(error: yaml.YAMLError, text: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return f"not valid YAML: {' '.join(str(error).split())}"
    mark = error.problem_mark
    # Pasted text brings characters that cannot be seen, and the parser may stumble only a line later.
    nearby = "\n".join(text.splitlines()[max(mark.line - 1, 0) : mark.line + 1])
    hint = next((f"; {hint}" for culprit, hint in _PASTING_HINTS.items() if culprit in nearby), "")
    return f"{_place(mark)}: not valid YAML: {error.problem}{hint}"
