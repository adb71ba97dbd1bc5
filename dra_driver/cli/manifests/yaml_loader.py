"""One YAML document as kubectl reads it. libyaml parses, since kubectl's parser is a port of it."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from dra_driver.cli.manifests.scalars import key_of, plain_value, tagged_value
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.json_text import DEEPEST

TOO_DEEP = f"is nested too deeply to be a manifest: more than {DEEPEST} levels"

_MOST_REPEATED = 32 << 20
_VALUE_BYTES = 10  # what each value counts as, beside its text
# kubectl takes "it\'s" and [a:, b], and libyaml does not. So it gets noncharacters in their place, one for one.
_BACKSLASH = "\ufdd0"
_COLON = "\ufdd1"
_ESCAPE = re.compile(r"\\[\\']")
_LAST_COLON = re.compile(r""":(?<=[^\s"',\[\]{}]:)(?=[,?\]}])""")
_ESCAPED_SLASH = re.compile(r"(?<!\\)(\\\\)*\\/")
_CONTENT = re.compile(r"^[ \t]*(?!\.\.\.\s)[^\s#]", re.MULTILINE)
_PASTING_HINTS = {
    "\N{NO-BREAK SPACE}": "replace the no-break space on this line or the one before with a plain space",
    "\N{BYTE ORDER MARK}": "remove the byte-order mark that joining files has left here",
    "\t": "indent with spaces, not tabs",
    "```": "remove the Markdown fence",
    "{{": "render the template first",
}


def events_of(text: str) -> Iterator[Any]:
    """Those of its first document, whose marks hold for `text`. Raises YAMLError."""
    masked = _LAST_COLON.sub(_COLON, _ESCAPE.sub(lambda found: found[0].replace("\\'", f"{_BACKSLASH}'"), text))
    parser: Any = yaml.CBaseLoader(masked)
    parser.get_event()
    if not isinstance(parser.get_event(), yaml.DocumentStartEvent):
        return
    while True:
        event = parser.get_event()
        if masked != text and isinstance(event, yaml.ScalarEvent):
            event.value = event.value.replace(_COLON, ":").replace(_BACKSLASH, "" if event.style == '"' else "\\")
        yield event
        if isinstance(event, yaml.DocumentEndEvent):
            return


class _Anchored(NamedTuple):
    value: object
    size: int


class YamlLoader:
    """One for each file, since what aliases may repeat is limited for all of its documents together."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._repeated = 0

    def load(self, text: str, first_line: int = 1) -> object:
        """Raises DriverError."""
        self._text = text
        self._first_line = first_line
        self._events = events_of(text)
        self._anchors: dict[str, _Anchored | None] = {}
        """None while its value is being read."""
        self._size = 0
        self._not_json: yaml.YAMLError | None = None
        try:
            if not (first := next(self._events, None)):
                return None
            value = self._value(first, 1, in_flow=False)
            end = next(self._events).end_mark
            if self._not_json and not _is_json(value):  # a later key may have taken its place
                raise self._not_json
        except yaml.YAMLError as error:
            raise DriverError(self._explain(error)) from None
        except RecursionError:  # aliases can nest deeper than the text
            raise DriverError(TOO_DEEP) from None
        if _CONTENT.search(text[end.index :]):
            self._warn(f"{self._place(end)}: kubectl ignores the rest of this document; put --- between objects")
        return value

    def _value(self, event: Any, depth: int, *, in_flow: bool) -> object:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._aliased(event)
        if depth > DEEPEST:
            raise DriverError(TOO_DEEP)
        before = self._size
        self._size += _VALUE_BYTES
        if event.anchor:
            self._anchors[event.anchor] = None
        if kind is yaml.ScalarEvent:
            self._size += len(event.value)
            value = self._scalar(event, in_flow=in_flow)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1, in_flow=event.flow_style)
        else:
            value = [self._value(it, depth + 1, in_flow=event.flow_style) for it in self._until(yaml.SequenceEndEvent)]
        if event.anchor and not self._anchors[event.anchor]:
            self._anchors[event.anchor] = _Anchored(value, self._size - before)
        return value

    def _until(self, end: type) -> Iterator[Any]:
        for event in self._events:
            if type(event) is end:
                return
            yield event

    def _scalar(self, event: Any, *, in_flow: bool) -> object:
        text = event.value
        if event.style == '"' and _ESCAPED_SLASH.search(self._text[event.start_mark.index : event.end_mark.index]):
            raise _problem(event, "kubectl takes no backslash before a slash; remove it")
        if in_flow and not event.style and "?" in text:
            raise _problem(event, f"within brackets, {quote(text)} needs quotes for its question mark")
        try:
            value = tagged_value(text, event.tag) if event.tag else text if event.style else plain_value(text)
        except ValueError as error:
            raise _problem(event, str(error)) from None
        if isinstance(value, float) and not math.isfinite(value):
            self._not_json = _problem(event, f"{quote(text)} is no number that JSON has; put it in quotes")
        return value

    def _mapping(self, depth: int, *, in_flow: bool) -> dict[str | None, object]:
        """As in kubectl, a merge key overrides the keys before it."""
        mapping: dict[str | None, object] = {}
        written = set()
        for event in self._until(yaml.MappingEndEvent):
            key = self._value(event, depth, in_flow=in_flow)
            value = self._value(next(self._events), depth, in_flow=in_flow)
            if key == "<<" and type(event) is yaml.ScalarEvent and not event.style:
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise _problem(event, "<< takes a mapping, or a list of them")
                    mapping |= merged
                continue
            name = key_of(key)
            if name is None:
                self._not_json = _problem(event, "a key must be text; put it in quotes")
            elif name in written and mapping[name] != value:
                self._warn(f"{self._place(event.start_mark)}: {given_twice(name)}")
            written.add(name)
            mapping[name] = value
        return mapping

    def _aliased(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise _problem(event, f"this document has no anchor {quote(event.anchor)} before this alias")
        place = self._place(event.start_mark)
        if not (anchored := self._anchors[event.anchor]):
            raise DriverError(f"{place}: this alias is inside its own anchor, and so never ends; remove it")
        self._size += anchored.size
        self._repeated += anchored.size
        if self._repeated > _MOST_REPEATED:
            raise DriverError(f"{place}: aliases repeat more than {_MOST_REPEATED >> 20} MiB; use fewer")
        return anchored.value

    def _place(self, mark: Any) -> str:
        return f"line {self._first_line + mark.line}, column {mark.column + 1}"

    def _explain(self, error: yaml.YAMLError) -> str:
        if isinstance(error, yaml.reader.ReaderError):
            line = self._first_line + self._text.encode()[: error.position].count(b"\n")
            return f"line {line}: not valid YAML: {error.reason}; remove the character, or save the file as UTF-8"
        assert isinstance(error, yaml.MarkedYAMLError)
        assert error.problem_mark
        mark = error.problem_mark
        # Pasted text brings characters that cannot be seen, and the parser may stumble only a line later.
        nearby = "\n".join(self._text.split("\n", mark.line + 1)[max(mark.line - 1, 0) : mark.line + 1])
        hint = next((f"; {hint}" for culprit, hint in _PASTING_HINTS.items() if culprit in nearby), "")
        return f"{self._place(mark)}: not valid YAML: {error.problem}{hint}"


def given_twice(key: str) -> str:
    return f"{quote(key)} is given twice, and kubectl keeps only the last value"


def _is_json(value: object) -> bool:
    if isinstance(value, dict):
        return None not in value and all(map(_is_json, value.values()))
    if isinstance(value, list):
        return all(map(_is_json, value))
    return not isinstance(value, float) or math.isfinite(value)


def _problem(event: Any, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
