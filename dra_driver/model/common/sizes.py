"""How large one config's parameters may be."""

import json
from typing import NoReturn

from dra_driver.model.common.errors import InvalidError, Problem

LARGEST_PARAMETERS = 10 << 10  # the API server's own limit
DEEPEST_PARAMETERS = 32

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)


def check_size(parameters: object) -> None:
    """Raises InvalidError, without reading beyond either limit."""
    size = depth = 0
    for piece in _COMPACT.iterencode(parameters):
        size += len(piece.encode(errors="replace"))
        brackets = piece.partition('"')[0]  # text, if a piece has any, comes last
        depth += sum(map(brackets.count, "[{")) - sum(map(brackets.count, "]}"))
        if depth > DEEPEST_PARAMETERS:
            _refuse(f"is nested more than {DEEPEST_PARAMETERS} levels deep")
        if size > LARGEST_PARAMETERS:
            _refuse(f"is more than {LARGEST_PARAMETERS >> 10} KiB of JSON")


def _refuse(cause: str) -> NoReturn:
    raise InvalidError([Problem("", f"{cause}; remove what the driver does not read", malformed=True)])
