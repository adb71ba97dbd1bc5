"""Errors that are meant for people: each names what is wrong, why, and what to do."""

import difflib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NoReturn

LONGEST_LINE = 1024  # bytes, as many as an Event takes
MOST_PROBLEMS = 20
_LONGEST_QUOTE = 80
_GAP = " ... "


class DriverError(Exception):
    """A failure whose message can be shown as it is."""


@dataclass(frozen=True)
class Problem:
    """Something wrong with one field of a user's object."""

    path: str
    message: str
    malformed: bool = False
    """The object cannot even be decoded, as opposed to holding a value that is not allowed."""
    warning: bool = False

    def under(self, parent: str) -> "Problem":
        return replace(self, path=".".join(part for part in (parent, self.path) if part))

    def __str__(self) -> str:
        return one_line(f"{self.path}: {self.message}" if self.path else self.message)


def abridged(problems: Iterable[Problem]) -> list[Problem]:
    """Reads no further than it must. No number of warnings hides an error."""
    kept = []
    counts = Counter[bool]()
    for problem in problems:
        counts[problem.warning] += 1
        if counts[problem.warning] <= MOST_PROBLEMS:
            kept.append(problem)
        elif not problem.warning:
            return [*kept, Problem("", f"only the first {MOST_PROBLEMS} errors are listed", malformed=True)]
    return kept


class InvalidError(DriverError):
    """The problems found in one object."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(abridged(problems))
        super().__init__("; ".join(map(str, self.problems)))

    def under(self, parent: str) -> "InvalidError":
        return InvalidError(problem.under(parent) for problem in self.problems)


def refuse(path: str, message: str, *, malformed: bool = False) -> NoReturn:
    raise InvalidError([Problem(path, message, malformed)])


@contextmanager
def errors_under(path: str) -> Iterator[None]:
    """The problems of an InvalidError get `path` in front of their own."""
    try:
        yield
    except InvalidError as error:
        raise error.under(path) from None


def printable(text: str) -> str:
    """Line breaks, terminal controls and lone surrogates are spelt as escapes."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def one_line(text: str) -> str:
    """Fit for protobuf, an Event or a terminal. A long text loses its middle, since the remedy comes last."""
    if len(text) > 2 * LONGEST_LINE:
        text = text[:LONGEST_LINE] + text[-LONGEST_LINE:]
    line = printable(text).encode()
    if len(line) > LONGEST_LINE:
        half = (LONGEST_LINE - len(_GAP)) // 2
        line = line[:half] + _GAP.encode() + line[-half:]
    return line.decode(errors="ignore")


def quote(value: object) -> str:
    """Show a user's value on one short line, whatever it holds."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = json.dumps(value, default=str)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def some(names: Iterable[str], most: int = 4) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def suggest(value: object, choices: Iterable[str]) -> str:
    """The remedy for a word that is not among `choices`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    word = value.lower()[:_LONGEST_QUOTE] if isinstance(value, str) else ""
    if close := difflib.get_close_matches(word, by_lower_case, n=1, cutoff=0.7):
        return f"did you mean {quote(by_lower_case[close[0]])}?"
    return "use one of " + ", ".join(by_lower_case.values())
