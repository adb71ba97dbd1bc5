"""A Kubernetes object, or a part of one, as its JSON."""

from typing import Any

Object = dict[str, Any]
