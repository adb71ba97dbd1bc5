"""Who owns an object."""

from collections.abc import Iterable
from typing import Any


def controller_of(owned: dict[str, Any]) -> dict[str, Any]:
    """The reference to its controller. Empty if it has none."""
    return next((each for each in owned["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


def nodes_with_slices(slices: Iterable[dict[str, Any]]) -> set[str]:
    """By the slices' owners, so that a list of their metadata is enough."""
    return {owner["name"] for each in slices for owner in each["metadata"].get("ownerReferences", ())}
