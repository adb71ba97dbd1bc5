"""Taints and tolerations, of nodes and of devices."""

from typing import NamedTuple

from dra_driver.model.common.objects import Object


class Taint(NamedTuple):
    key: str
    value: str
    effect: str
    rule: str | None = None
    """The DeviceTaintRule that adds it."""

    @classmethod
    def of(cls, taint: Object, rule: str | None = None) -> "Taint":
        return cls(taint["key"], taint.get("value", ""), taint["effect"], rule)

    @property
    def is_blocking(self) -> bool:
        """The scheduler passes over any other effect, also one that it does not know."""
        return self.effect in ("NoSchedule", "NoExecute")


_FIELDS = ("key", "operator", "value", "effect", "tolerationSeconds")


class Toleration(NamedTuple):
    key: str | None
    operator: str | None
    value: str | None
    effect: str | None
    seconds: int | None

    @classmethod
    def of(cls, toleration: Object) -> "Toleration":
        return cls._make(map(toleration.get, _FIELDS))

    def as_json(self) -> Object:
        return {name: value for name, value in zip(_FIELDS, self, strict=True) if value is not None}

    def tolerates(self, taint: Taint) -> bool:
        takes_value = self.operator == "Exists" or (self.value or "") == taint.value
        return takes_value and self.key in (None, "", taint.key) and self.effect in (None, "", taint.effect)
