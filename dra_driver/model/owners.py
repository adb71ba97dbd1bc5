"""Who owns an object."""

from typing import Any


def controller_of(owned: dict[str, Any]) -> dict[str, Any]:
    """The reference to its controller. Empty if it has none."""
    return next((each for each in owned["metadata"].get("ownerReferences", ()) if each.get("controller")), {})
