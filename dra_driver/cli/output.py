"""Printing results."""

import json
from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from dra_driver.cli.options import Format
from dra_driver.views.text import table


def as_text(output: str, data: object) -> str:
    """As JSON or YAML."""
    if output == "json":
        return to_json(data, indent=2, ensure_ascii=True).decode() + "\n"  # json indents in Python, and so slowly
    import yaml

    # By way of JSON, or a value that is used twice would be printed as an alias.
    return yaml.dump(json.loads(json.dumps(data)), Dumper=yaml.CSafeDumper, sort_keys=False)


def show(output: Format, data: object, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("\n".join(table(headers, rows)) + "\n" if output == "table" else as_text(output, data), end="")
