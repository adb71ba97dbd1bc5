"""Reading JSON that holds tenants' parameters, which the API server stores as they were sent.

Neither parser does alone. pydantic's refuses lone surrogates and deep nesting. The standard one is safe only after
`_pruned`, and with that it takes 12 times as long.
"""

import json
import re
from typing import Any

from pydantic_core import from_json

DEEPEST = 100

_STRING_OR_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[{]+)|([\]}]+)', re.DOTALL)


def load_json(raw: bytes, *, share_keys: bool = False) -> Any:
    """Nothing that one claim holds makes a list of claims unreadable. Raises ValueError.

    Bytes that are not UTF-8 are replaced, as Go does. What is nested too deeply for Python is emptied, at a depth
    that is refused anyway.

    `share_keys` saves a third of a long list's memory. It is not for a steady stream: pydantic keeps 16,384 keys for
    each thread that has parsed beside another, and the keys of managedFields have the UIDs of objects long gone.
    """
    try:
        return from_json(raw, cache_strings="keys" if share_keys else "none")
    except ValueError:
        return json.loads(_pruned(raw.decode(errors="replace")))


def _pruned(text: str) -> str:
    kept = []
    start = 0
    depth = 0
    for token in _STRING_OR_BRACKETS.finditer(text):
        before = depth
        depth = depth + len(token[1] or "") - len(token[2] or "")
        if before <= DEEPEST < depth:
            kept.append(text[start : token.start() + DEEPEST - before] + "[]")
            start = len(text)
        elif depth <= DEEPEST < before:
            start = token.start() + before - DEEPEST
    return "".join(kept) + text[start:]
