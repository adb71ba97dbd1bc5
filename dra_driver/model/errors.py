"""Errors that are meant for people: each names what is wrong, why, and what to do."""

import difflib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

_LONGEST_QUOTE = 80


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
        return f"{self.path}: {self.message}" if self.path else self.message


class InvalidError(DriverError):
    """Every problem found in one object."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("; ".join(map(str, self.problems)))

    def under(self, parent: str) -> "InvalidError":
        return InvalidError(problem.under(parent) for problem in self.problems)


def quote(value: object) -> str:
    """Show a user's value on one short line, whatever it holds."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = json.dumps(value, default=str)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def suggest(value: object, choices: Iterable[str]) -> str:
    """The remedy for a word that is not among `choices`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    word = value.lower()[:_LONGEST_QUOTE] if isinstance(value, str) else ""
    if close := difflib.get_close_matches(word, by_lower_case, n=1, cutoff=0.7):
        return f"did you mean {quote(by_lower_case[close[0]])}?"
    return "use one of " + ", ".join(by_lower_case.values())
