"""Changing YAML in its own text. A round-trip library lays all of it out anew, and drops a removed key's comments."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from dra_driver.cli.manifests.documents import Document, ManifestFile
from dra_driver.cli.manifests.scalars import plain_value
from dra_driver.cli.manifests.yaml_loader import YamlLoader, events_of
from dra_driver.model.common.errors import DriverError

_GAP = "\0"  # marks where something was removed; YAML cannot hold it


@dataclass(frozen=True)
class Change:
    """Of one document."""

    new: object
    """None if it goes."""
    before: Sequence[object] = ()
    """New documents."""


@dataclass(slots=True)
class _Node:
    kind: type
    start: int
    end: int
    anchor: str | None
    text: str | None
    """A scalar's."""
    is_flow: bool
    children: list["_Node"] | None
    """Only of a block, since the others are replaced whole. Of a mapping, keys and values in turn."""


class _Mention(NamedTuple):
    position: int
    anchor: str


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """kubectl reads more words as numbers and truths than PyYAML does, and half a surrogate pair as U+FFFD."""
        text = data if data.isascii() else data.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        needs_quotes = plain_value(text) is not text or "\n" in text or text[:1] == "!" or "?" in text
        return yaml.ScalarNode("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _dump(value: object, *, flow: bool = False) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20, default_flow_style=flow)
    return text.removesuffix("...\n").rstrip("\n")


def splice(file: ManifestFile, changes: Sequence[Change], on_rewrite: Callable[[], object] = lambda: None) -> str:
    """`changes` has one for each document. One that cannot be edited is written anew, and JSON without a word."""
    pieces = []
    position = 0
    follows_json = False
    for document, change in zip(file.documents, changes, strict=True):
        text = file.text[document.start : document.end]
        if not (document.is_json or follows_json):
            pieces.append(file.text[position : document.start].replace("\N{BYTE ORDER MARK}", ""))
        elif pieces:
            pieces.append("---\n")
        if document.is_json:
            pieces.append("---\n".join(f"{_dump(each)}\n" for each in (*change.before, change.new) if each is not None))
        elif change.new == document.value and not change.before:
            pieces.append(text)
        else:
            pieces.append(_edited(text, document, change, on_rewrite))
        position = document.end
        follows_json = document.is_json
    return "".join(pieces) + ("" if follows_json else file.text[position:])


def _edited(text: str, document: Document, change: Change, on_rewrite: Callable[[], object]) -> str:
    editor = _Editor(text)
    before = "".join(f"{_dump(each)}\n---\n" for each in change.before)
    header = editor.header()
    with suppress(DriverError):
        edited = editor.apply(document.value, change.new)
        if YamlLoader(lambda _: None).load(edited) == change.new:
            return header + before + edited.removeprefix(header)
    on_rewrite()
    comments = "".join(f"{line}\n" for line in editor.comments(0, len(text)))
    return comments + before + ("" if change.new is None else f"{_dump(change.new)}\n")


class _Editor:
    """Of one document that has a value."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: list[tuple[int, int, str]] = []
        self._spoilt: set[str | None] = set()
        """Anchors that no longer stand for what they did."""
        self._anchors: list[_Mention] = []
        self._aliases: list[_Mention] = []
        self._not_comments: list[tuple[int, int]] = []
        """The scalars that have a #."""
        roots: list[_Node] = []
        stack = [_Node(object, 0, 0, None, None, False, roots)]
        for event in events_of(text):
            if type(event) in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
                node = stack.pop()
                node.end = node.children[-1].end if node.children else event.end_mark.index
            elif isinstance(event, yaml.NodeEvent):
                node = self._node_of(event)
                if stack[-1].children is not None:
                    stack[-1].children.append(node)
                if isinstance(event, yaml.CollectionStartEvent):
                    stack.append(node)
        self._root = roots[0]

    def _node_of(self, event: Any) -> _Node:
        kind = type(event)
        start = event.start_mark.index
        written = self._text[start : event.end_mark.index].rstrip()
        end = start + len(written)
        if event.anchor:
            (self._aliases if kind is yaml.AliasEvent else self._anchors).append(_Mention(start, event.anchor))
        if kind is yaml.ScalarEvent:
            if "#" in written:
                is_block = event.style in ("|", ">")  # whose first line can have a comment
                self._not_comments.append((self._text.index("\n", start) if is_block else start, end))
            return _Node(kind, start, end, event.anchor, event.value, False, None)
        is_flow = bool(getattr(event, "flow_style", False))
        return _Node(kind, start, end, event.anchor, None, is_flow, None if is_flow or kind is yaml.AliasEvent else [])

    def header(self) -> str:
        """What stands above the value, but for the comments that touch it."""
        lines = self._text[: self._root.start].split("\n")[:-1]
        while lines and lines[-1].lstrip().startswith("#"):
            lines.pop()
        return "".join(f"{line}\n" for line in lines)

    def apply(self, old: object, new: object) -> str:
        if new is None or not self._edit(self._root, old, new):
            self._replace(self._root, self._root, None if new is None else _dump(new))
        pieces = []
        position = 0
        for start, end, replacement in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self._text[position:start], replacement]
            position = end
        text = re.sub(rf"(?m)^[ ]*{_GAP}[ \t]*\n", "", "".join([*pieces, self._text[position:]]))
        return re.sub(rf"{_GAP}[ \t]*", "", re.sub(rf"{_GAP}[ \t]*\n[ ]*(?=[^ #\n])", "", text))

    def comments(self, start: int, end: int) -> list[str]:
        found = []
        for first, last in (*_between(self._not_comments, start, end), (end, end)):
            found += re.findall(r"#.*", self._text[start:first])
            start = last
        return found

    def _replace(self, first: _Node, last: _Node, new: str | None) -> None:
        """The comments within move to the top."""
        self._spoilt.update(each.anchor for each in _between(self._anchors, first.start, last.end))
        lines = [*self.comments(first.start, last.end), *(new or _GAP).split("\n")]
        self._edits.append((first.start, last.end, f"\n{self._indent(first.start)}".join(lines)))

    def _indent(self, position: int) -> str:
        return " " * (position - self._text.rfind("\n", 0, position) - 1)

    def _append(self, last: _Node, indent: str, new: object) -> None:
        at = self._text.index("\n", last.end)
        self._edits.append((at, at, "".join(f"\n{indent}{line}" for line in _dump(new).split("\n"))))

    def _is_spoilt(self, node: _Node) -> bool:
        return any(each.anchor in self._spoilt for each in _between(self._aliases, node.start, node.end))

    def _edit(self, node: _Node, old: Any, new: Any) -> bool:
        """False if the caller must replace it."""
        if old == new and not self._is_spoilt(node):
            return True
        children = node.children or []
        if children and node.kind is yaml.MappingStartEvent and isinstance(new, dict) and new:
            if [key.text for key in children[::2]] != list(old):  # a merge key, or a key that is given twice
                return False
            self._edit_mapping(node, children, old, new)
        elif children and node.kind is yaml.SequenceStartEvent and isinstance(new, list) and len(new) >= len(old):
            for item, was, now in zip(children, old, new, strict=False):
                if not self._edit(item, was, now):
                    self._replace(item, item, _dump(now, flow=item.is_flow))
            if new[len(old) :]:
                dash = self._text.rindex("-", 0, children[0].start)
                self._append(node, self._indent(dash), new[len(old) :])
        else:
            return False
        if old != new:
            self._spoilt.add(node.anchor)
        return True

    def _edit_mapping(self, node: _Node, children: list[_Node], old: dict[str, Any], new: dict[str, Any]) -> None:
        for name, key, value in zip(old, children[::2], children[1::2], strict=True):
            if name not in new:
                self._replace(key, value, None)
            elif not self._edit(value, old[name], new[name]):
                is_flow = value.is_flow and old[name]
                entry = f"{_dump(name)}: {_dump(new[name], flow=True)}" if is_flow else _dump({name: new[name]})
                self._replace(key, value, entry)
        if added := {name: value for name, value in new.items() if name not in old}:
            self._append(node, self._indent(children[0].start), added)


def _between(marks: Sequence[Any], start: int, end: int) -> Sequence[Any]:
    """`marks` are tuples that begin with their position, in order."""
    return marks[bisect_left(marks, (start,)) : bisect_left(marks, (end,))]
