"""Device selectors. Every text enters one through `text`, and so stays text."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from dra_driver.model.api.gpu_request import Choice, Model
from dra_driver.model.common.quantity import MIB, format_bytes

LONGEST_EXPRESSION = 10 << 10  # the API server's limit


def text(value: str) -> str:
    """CEL has JSON's escapes, but for surrogates."""
    quoted = json.dumps(value.encode(errors="replace").decode(), ensure_ascii=False)
    inner = quoted[1:-1].replace("'", "\\'")
    return f"'{inner}'"


def among(values: Iterable[str]) -> str:
    return f"in [{', '.join(map(text, values))}]"


@dataclass(frozen=True)
class Selectors:
    driver: str

    @property
    def attributes(self) -> str:
        return f"device.attributes[{text(self.driver)}]"

    @property
    def memory(self) -> str:
        return f"device.capacity[{text(self.driver)}].memory"

    @property
    def pool(self) -> str:
        """NVIDIA's plugin on another node publishes no such attribute."""
        return f"{self.attributes}.?pool.orValue('')"

    def equals(self, attribute: str, value: str) -> str:
        return f"{self.attributes}.{attribute} == {text(value)}"

    def matches(self, attribute: str, pattern: str) -> str:
        """Anywhere in it, and in any case."""
        return f"{self.attributes}.{attribute}.matches({text(f'(?i){pattern}')})"

    def has_memory(self, mib: int) -> str:
        """A GPU that shares the host's memory publishes none."""
        return f"has({self.memory}) && {self.memory}.compareTo(quantity({text(format_bytes(mib * MIB))})) >= 0"

    def has_at_most(self, mib: int) -> str:
        return f"{self.memory}.compareTo(quantity({text(format_bytes(mib * MIB))})) <= 0"

    def in_pool(self, pool: str) -> str:
        return f"{self.pool} == {text(pool)}"

    def of_mode(self, mode: str) -> str:
        """What that mode's DeviceClass selects."""
        if mode == "Share":
            return f"{self.attributes}.?shareable.orValue(false)"
        return self.equals("type", "mig" if mode == "MIG" else "gpu")

    def has_at_least(self, capacity: str, amount: str) -> str:
        capacities = f"device.capacity[{text(self.driver)}]"
        name = text(capacity)
        return f"{name} in {capacities} && {capacities}[{name}].compareTo(quantity({text(amount)})) >= 0"

    def of_choice(self, choice: Choice, *, partitions: bool) -> list[str]:
        def named(models: Iterable[Model]) -> str:
            return self.matches("productName", "|".join(model.pattern for model in models))

        gpu = f"{self.attributes}.{'parentUUID' if partitions else 'uuid'}"
        expressions = [
            choice.models and named(choice.models),
            choice.also_models and named(choice.also_models),
            choice.other_than_models and f"!{named(choice.other_than_models)}",
            choice.uuids and f"{gpu} {among(choice.uuids)}",
            choice.other_than_uuids and f"!({gpu} {among(choice.other_than_uuids)})",
            choice.indices and f"{self.attributes}.?index.orValue(-1) in {list(choice.indices)}",
            choice.pool and self.in_pool(choice.pool),
        ]
        return [each for each in expressions if isinstance(each, str) and each]
