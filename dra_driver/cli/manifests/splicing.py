"""Changing YAML in its own text. A round-trip library lays all of it out anew, and drops a removed key's comments."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from dra_driver.cli.manifests.documents import parse_documents
from dra_driver.model.common.errors import DriverError

_GAP = "\0"  # marks where something was removed; YAML cannot hold it


@dataclass(frozen=True)
class Change:
    """Of one document. `new` is None if it goes."""

    old: object
    new: object
    before: Sequence[object] = ()
    """New documents."""


@dataclass
class _Node:
    event: Any
    start: int
    end: int
    children: list["_Node"] = field(default_factory=list)
    """Of a mapping, keys and values in turn."""

    def walk(self) -> Iterator["_Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def is_block(self, kind: type) -> bool:
        return isinstance(self.event, kind) and not getattr(self.event, "flow_style", True)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Go reads more words as numbers and truths than Python does."""
        is_ambiguous = re.fullmatch(r"[yYnN]|[-+.]?[0-9][0-9a-fA-FoOxX_.eE+-]*", data)
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, '"' if is_ambiguous or "\n" in data or data[:1] == "!" else None
        )


_Dumper.add_representer(str, _Dumper.represent_str)


def _dump(value: object, *, flow: bool = False) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20, default_flow_style=flow)
    return text.removesuffix("...\n").rstrip("\n")


def splice(text: str, changes: Sequence[Change], on_rewrite: Callable[[], object] = lambda: None) -> str:
    """`changes` has one for each document. Text that cannot be edited is written anew, and JSON without a word."""
    wanted = [each for change in changes for each in (*change.before, change.new) if each is not None]
    text = text.replace("\r\n", "\n").rstrip(" ") + "\n" * (not text.endswith("\n"))
    comments: list[str] = []
    with suppress(yaml.YAMLError, DriverError, ValueError):
        editor = _Editor(text)
        comments = editor.comments(0, len(text))
        edited = editor.apply(changes)
        if not text.lstrip().startswith("{") and [it for it in parse_documents(edited) if it is not None] == wanted:
            return edited
    if not text.lstrip().startswith("{"):
        on_rewrite()
    return "".join(f"{line}\n" for line in comments) + "---\n".join(f"{_dump(each)}\n" for each in wanted)


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._edits: list[tuple[int, int, str]] = []
        self._spoilt: set[str] = set()
        """Anchors that no longer stand for what they did."""
        self._roots: list[_Node] = []
        self._scalars: list[tuple[int, int]] = []
        stack = [_Node(None, 0, 0, self._roots)]
        events: Iterator[Any] = yaml.parse(text)
        for event in events:
            start = event.start_mark.index
            end = event.end_mark.index
            if isinstance(event, yaml.CollectionEndEvent):
                node = stack.pop()
                node.end = end if node.event.flow_style else node.children[-1].end
            elif isinstance(event, yaml.NodeEvent):
                node = _Node(event, start, start + len(text[start:end].rstrip()))
                stack[-1].children.append(node)
                if isinstance(event, yaml.CollectionStartEvent):
                    stack.append(node)
                else:
                    is_block = getattr(event, "style", None) in ("|", ">")  # whose first line can have a comment
                    self._scalars.append((text.index("\n", start) if is_block else start, node.end))

    def apply(self, changes: Sequence[Change]) -> str:
        for root, change in zip(self._roots, changes, strict=True):
            self._spoilt.clear()
            if change.before:
                above = re.search(r"(^[ ]*#.*\n)*[ ]*\Z", self._text[: root.start], re.MULTILINE)
                at = above.start() if above else root.start
                self._edits.append((at, at, "".join(f"{_dump(each)}\n---\n" for each in change.before)))
            if change.new is None and change.old is not None:
                self._replace(root, root, None)
            elif not self._edit(root, change.old, change.new):
                self._replace(root, root, _dump(change.new))
        pieces = []
        position = 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self._text[position:start], new]
            position = end
        text = re.sub(rf"(?m)^[ ]*{_GAP}[ ]*\n", "", "".join([*pieces, self._text[position:]]))
        return re.sub(rf"{_GAP}[ ]*", "", re.sub(rf"{_GAP}[ ]*\n[ ]*(?=[^ #\n])", "", text))

    def comments(self, start: int, end: int) -> list[str]:
        found = []
        for first, last in (*(span for span in self._scalars if start <= span[0] < end), (end, end)):
            found += re.findall(r"#.*", self._text[start:first])
            start = last
        return found

    def _replace(self, first: _Node, last: _Node, new: str | None) -> None:
        """The comments within move to the top."""
        self._spoilt |= {it.event.anchor for it in last.walk() if not isinstance(it.event, yaml.AliasEvent)}
        lines = [*self.comments(first.start, last.end), *(new or _GAP).split("\n")]
        self._edits.append((first.start, last.end, f"\n{self._indent(first.start)}".join(lines)))

    def _indent(self, position: int) -> str:
        return " " * (position - self._text.rfind("\n", 0, position) - 1)

    def _append(self, last: _Node, indent: str, new: object) -> None:
        at = self._text.index("\n", last.end)
        self._edits.append((at, at, "".join(f"\n{indent}{line}" for line in _dump(new).split("\n"))))

    def _is_spoilt(self, node: _Node) -> bool:
        return any(isinstance(it.event, yaml.AliasEvent) and it.event.anchor in self._spoilt for it in node.walk())

    def _edit(self, node: _Node, old: Any, new: Any) -> bool:
        """False if the caller must replace it."""
        if old == new and not self._is_spoilt(node):
            return True
        if node.is_block(yaml.MappingStartEvent) and isinstance(new, dict) and new:
            if [getattr(key.event, "value", None) for key in node.children[::2]] != list(old):  # a merge key
                return False
            self._edit_mapping(node, old, new)
        elif node.is_block(yaml.SequenceStartEvent) and isinstance(new, list) and len(new) >= len(old):
            for item, was, now in zip(node.children, old, new, strict=False):
                if not self._edit(item, was, now):
                    self._replace(item, item, _dump(now, flow=bool(getattr(item.event, "flow_style", False))))
            if new[len(old) :]:
                dash = self._text.rindex("-", 0, node.children[0].start)
                self._append(node, self._indent(dash), new[len(old) :])
        else:
            return False
        if old != new:
            self._spoilt.add(node.event.anchor)
        return True

    def _edit_mapping(self, node: _Node, old: dict[str, Any], new: dict[str, Any]) -> None:
        for name, key, value in zip(old, node.children[::2], node.children[1::2], strict=True):
            if name not in new:
                self._replace(key, value, None)
            elif not self._edit(value, old[name], new[name]):
                is_flow = getattr(value.event, "flow_style", False) and old[name]
                entry = f"{_dump(name)}: {_dump(new[name], flow=True)}" if is_flow else _dump({name: new[name]})
                self._replace(key, value, entry)
        if added := {name: value for name, value in new.items() if name not in old}:
            self._append(node, self._indent(node.children[0].start), added)
