"""A Kubernetes object as its JSON, with its owners, its labels and its timestamps."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

Object = dict[str, Any]


def controller_of(owned: Object) -> Object:
    """The reference to its controller. Empty if it has none."""
    return next((each for each in owned["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


def annotations_of(manifest: Object) -> Object:
    return (manifest.get("metadata") or {}).get("annotations") or {}


def has_condition(whole: Object, kind: str) -> bool:
    """Whether its condition of that type is True."""
    return any((it["type"], it["status"]) == (kind, "True") for it in whole.get("status", {}).get("conditions", ()))


def nodes_with_slices(slices: Iterable[Object]) -> set[str]:
    """By the slices' owners, so that a list of their metadata is enough."""
    return {owner["name"] for each in slices for owner in each["metadata"].get("ownerReferences", ())}


def matches_labels(selector: Object, labels: Mapping[str, str]) -> bool:
    """`selector` is a LabelSelector."""
    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(meets(each, labels) for each in selector.get("matchExpressions", ()))


def meets(requirement: Object, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement["key"])
    operator = requirement["operator"]
    values = requirement.get("values", ())
    if operator in ("Gt", "Lt"):
        try:
            return int(value or "") > int(values[0]) if operator == "Gt" else int(value or "") < int(values[0])
        except ValueError:
            return False
    found = value in values if operator in ("In", "NotIn") else value is not None
    return found == (operator in ("In", "Exists"))


def timestamp(moment: datetime) -> str:
    """`moment` is in UTC."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
