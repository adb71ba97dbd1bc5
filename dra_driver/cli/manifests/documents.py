"""A file's text as the documents that kubectl finds in it, within limits that keep its values from filling memory."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from dra_driver.cli.manifests.scalars import json_number
from dra_driver.cli.manifests.yaml_loader import TOO_DEEP, YamlLoader, given_twice
from dra_driver.model.common.errors import MOST_PROBLEMS, DriverError, quote
from dra_driver.model.common.json_text import DEEPEST

_MOST_VALUES = 3_000_000
_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"^---(.*)\n", re.MULTILINE)


class Document(NamedTuple):
    value: object
    start: int
    end: int
    """In the file's text."""
    is_json: bool = False


@dataclass
class ManifestFile:
    text: str
    """Each line ends in a line feed."""
    documents: list[Document] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """About what kubectl takes, but loses."""

    def warn(self, message: str) -> None:
        if len(self.warnings) < MOST_PROBLEMS:
            self.warnings.append(message)


def parse_file(text: str) -> ManifestFile:
    """Raises DriverError. As in kubectl, the JSON objects that the text starts with are JSON, and the rest is YAML."""
    if sum(map(text.count, "\n,[{")) > _MOST_VALUES:
        raise DriverError(f"has more than {_MOST_VALUES:,} lines, commas and opening brackets; split it")
    file = ManifestFile(text.replace("\r\n", "\n") + "\n" * (not text.endswith("\n")))
    file.documents += _json_documents(file)
    file.documents += _yaml_documents(file, file.documents[-1].end if file.documents else 0)
    for document in file.documents:
        _check_depth(document.value)
    return file


def _json_documents(file: ManifestFile) -> Iterator[Document]:
    """One after another, as jq prints them. After the second, kubectl takes nothing else."""
    text = file.text
    repeated = list[str]()

    def mapping_of(pairs: list[tuple[str, object]]) -> dict[str, object]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            repeated.extend(key for key, value in pairs if mapping[key] != value)
        return mapping

    decoder = json.JSONDecoder(object_pairs_hook=mapping_of, parse_float=json_number, parse_constant=_no_constant)
    count = 0
    start = _after_space(text, 0)
    while start < len(text) and (text[start] == "{" or count > 1):
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise DriverError(TOO_DEEP) from None
        except ValueError as error:
            if count > 1:
                raise DriverError(f"not valid JSON: {error}") from None
            return
        while repeated:
            file.warn(given_twice(repeated.pop()))
        yield Document(value, start, end, is_json=True)
        count += 1
        start = _after_space(text, end)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no number")


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _yaml_documents(file: ManifestFile, start: int) -> Iterator[Document]:
    """kubectl cuts the text at each line that starts with ---, and parses each part alone."""
    text = file.text
    loader = YamlLoader(file.warn)
    line = 1 + text.count("\n", 0, start)
    for separator in (*_SEPARATOR.finditer(text, start), None):
        end = separator.start() if separator else len(text)
        if separator and separator[1].strip()[:1] not in ("", "#"):
            line += text.count("\n", start, end)
            raise DriverError(f"line {line}: only a comment may follow ---, not {quote(separator[1].strip())}")
        if end == start:
            continue  # kubectl leaves this separator in the next part
        start += text.startswith("\N{BYTE ORDER MARK}", start)  # of a file that was joined on
        if text[start:end].strip(" \n"):
            yield Document(loader.load(text[start:end], line), start, end)
        line += text.count("\n", start, end) + 1
        start = separator.end() if separator else end


def _check_depth(value: object) -> None:
    """For JSON, and for YAML whose aliases nest deeper than its text."""
    level = [value]
    for _ in range(DEEPEST):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise DriverError(TOO_DEEP)
