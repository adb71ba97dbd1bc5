"""A plan, as it is shown and as `--plan` reads it back."""

from collections.abc import Iterator

from dra_driver.model.common.decoding import Strict
from dra_driver.views import text


class Move(Strict):
    namespace: str
    name: str
    uid: str
    room_on: str
    """A node that could take its replacement. The scheduler may choose another."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Plan(Strict):
    goal: str
    """gpu, node, a MIG profile, or pod/NAMESPACE/NAME."""
    summary: str
    node: str = ""
    gpus: tuple[str, ...] = ()
    """Those that take no new claims meanwhile."""
    moves: tuple[Move, ...] = ()
    obstacles: tuple[str, ...] = ()

    def as_json(self) -> dict[str, object]:
        return self.model_dump(mode="json", by_alias=True)

    def lines(self) -> Iterator[str]:
        yield from text.wrapped(self.summary)
        if self.moves:
            rows = ([move.namespace, move.name, move.room_on] for move in self.moves)
            yield from ("", *text.table(["NAMESPACE", "POD", "ROOM ON"], rows))
        for obstacle in self.obstacles:
            yield from text.wrapped(obstacle, "- ")
