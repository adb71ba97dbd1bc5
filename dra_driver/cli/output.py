"""Printing results."""

import json
from collections.abc import Iterable, Sequence

from dra_driver.cli.options import Format
from dra_driver.model.errors import printable


def show(output: Format, data: object, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Tables look like kubectl's, and are never wrapped or cut, so that they can be piped."""
    if output == "json":
        print(json.dumps(data, indent=2))
    elif output == "yaml":
        import yaml

        # By way of JSON, or a value that is used twice would be printed as an alias.
        print(yaml.safe_dump(json.loads(json.dumps(data)), sort_keys=False), end="")
    else:
        lines = [headers, *([printable(str(cell)) or "-" for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print("   ".join(map(str.ljust, line, widths)).rstrip())
