"""Columns of whole numbers, from a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from dra_driver.model.common.errors import DriverError, quote, some

_DELIMITERS = ",;\t|"
_MOST_ABOVE_HEADER = 20
# With three zeros, as in 1,000 and 1.000, it could be one or a thousand.
_WHOLE_NUMBER = re.compile(r"([0-9]{1,13})(?:[.,](?:0{1,2}|0{4,}))?")
_SCIENTIFIC = re.compile(r"([0-9])[.,]([0-9]+)[Ee]\+([0-9]{1,2})")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    numbers: list[int]
    cells: Mapping[str, str]
    """All of them, by column."""


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def whole_numbers(text: str, columns: Mapping[str, int]) -> Iterator[Row]:
    """Raises DriverError. `columns` has the largest value of each. Empty rows, a title and totals are left out."""
    lines = io.StringIO(text, newline="").readlines()
    line = 0
    try:
        header = _header(lines, columns)
        reader = csv.reader(lines[header.line :], delimiter=header.delimiter, skipinitialspace=True)
        for row in reader:
            line = header.line + reader.line_num
            values = [cell.strip() for cell in row]
            if any(values[len(header.names) :]):
                raise DriverError(f"line {line} has more cells than the header; is there a separator in a number?")
            if any(values) and not any(map(_TOTAL.fullmatch, values)):
                cells = dict(zip(header.names, values, strict=False))
                numbers = [_number(cells.get(name, ""), most, f"line {line}: {name}") for name, most in columns.items()]
                yield Row(line, numbers, cells)
    except csv.Error as error:
        raise DriverError(f"after line {line}: {error}") from None


def _header(lines: list[str], columns: Mapping[str, int]) -> _Header:
    """The line and the delimiter that give the most of `columns`."""
    candidates = [
        _Header(number, delimiter, [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells])
        for number, line in enumerate(islice(lines, _MOST_ABOVE_HEADER + 1), start=1)
        for delimiter in _DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if any(cell.strip() for cell in cells)
    ]
    if not candidates:
        raise DriverError("is empty")
    header = max(candidates, key=lambda each: len(columns.keys() & each.names))
    if missing := [name for name in columns if name not in header.names]:
        found = some(map(quote, header.names), 8)
        raise DriverError(f"its header lacks the columns {', '.join(missing)}; line {header.line} has {found}")
    for name in (name for name in columns if header.names.count(name) > 1):
        raise DriverError(f"line {header.line} has the column {name} twice; remove one")
    return header


def _number(text: str, most: int, place: str) -> int:
    if scientific := _SCIENTIFIC.fullmatch(text):
        first, rest, exponent = scientific.groups()
        if len(rest) < int(exponent):
            raise DriverError(f"{place} is {quote(text)}, which may be rounded; save it with all its digits")
        if not rest[int(exponent) :].strip("0"):
            text = first + rest[: int(exponent)]
    match = _WHOLE_NUMBER.fullmatch(text)
    if not match or int(match[1]) > most:
        raise DriverError(f"{place} is {quote(text)}; write a whole number from 0 to {most}, with no separator in it")
    return int(match[1])
