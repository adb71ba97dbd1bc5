"""A Kubernetes object as its JSON, with its owners and its timestamps."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

Object = dict[str, Any]


def controller_of(owned: Object) -> Object:
    """The reference to its controller. Empty if it has none."""
    return next((each for each in owned["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


def has_condition(whole: Object, kind: str) -> bool:
    """Whether its condition of that type is True."""
    return any((it["type"], it["status"]) == (kind, "True") for it in whole.get("status", {}).get("conditions", ()))


def nodes_with_slices(slices: Iterable[Object]) -> set[str]:
    """By the slices' owners, so that a list of their metadata is enough."""
    return {owner["name"] for each in slices for owner in each["metadata"].get("ownerReferences", ())}


def timestamp(moment: datetime) -> str:
    """`moment` is in UTC."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
