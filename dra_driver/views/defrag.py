"""`kubectl gpu defrag`: its goals and plans, as they are shown and as `--plan` reads them back."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from dra_driver.model.api import parse
from dra_driver.model.common.decoding import Strict, decode
from dra_driver.model.common.errors import DriverError, quote, some
from dra_driver.model.common.names import MIG_CLASS
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.scheduling.eviction.obstacles import Obstacle
from dra_driver.planning.scheduling.eviction.search import Goal, Search, gpus_of
from dra_driver.planning.translation.cel import Selectors
from dra_driver.views import text

_WAITING = "waiting"
_MOST_GOALS = 20
_MOST_OBSTACLES = 5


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


class _NamedGoal(NamedTuple):
    name: str
    noun: str
    goal: Goal


def plan_for(search: Search, name: str | None) -> Plan:
    """With no name, for a waiting pod if there is one, and otherwise for a whole GPU."""
    goals = _goals_named(search, name or _WAITING) or ([] if name else _goals_named(search, "gpu"))
    # Replicas that wait side by side need only one search.
    distinct: dict[str, _NamedGoal] = {}
    for each in goals:
        pod = each.goal.pod
        distinct.setdefault(
            repr((each.goal.requests, pod and (pod.cpu_milli, pod.memory_mib, pod.node_constraints))), each
        )
    plans = []
    for each in islice(distinct.values(), _MOST_GOALS):
        plans.append(_plan(search, *each))
        if plans[-1].moves:
            return plans[-1]
    nothing = Plan(goal=name or _WAITING, summary="Nothing to move: no such pod waits for GPUs that moves could free.")
    return next((plan for plan in plans if plan.obstacles), plans[0] if plans else nothing)


def why_stale(search: Search, plan: Plan, done: int) -> str | None:
    """`done` of its moves have been made."""
    if not (goals := _goals_named(search, plan.goal)):
        return f"{plan.goal} waits no longer"
    _, noun, goal = goals[0]
    node = search.snapshot.nodes.get(plan.node)
    if not node or not goal.suits(node):
        return f"{plan.node} can no longer give {noun}"
    if met := search.node_that_meets(goal):
        return f"{met.name} can now give {noun} without it"
    moves = plan.moves[done:]
    for move in moves:
        if move.uid in node.terminating or str(node.pods.get(move.uid)) != str(move):
            return f"{move} has gone from {plan.node}"
    moved = {move.uid for move in moves}
    gpus = set(plan.gpus)
    if not (gpus_of(node, moved) <= gpus and search.is_met(goal, node, moved, gpus)):
        return f"its moves would no longer free {noun}"
    attempt = search.attempt(goal, node, [node.pods[move.uid] for move in moves], gpus)
    return _described(search, attempt) if isinstance(attempt, Obstacle) else None


def _goals_named(search: Search, name: str) -> list[_NamedGoal]:
    if name == "gpu":
        return [_NamedGoal(name, "a whole GPU", Goal())]
    if name == "node":
        return [_NamedGoal(name, "all GPUs of a node", Goal(is_whole_node=True))]
    if name == _WAITING or name.startswith("pod/"):
        goals = (_NamedGoal(f"pod/{goal.pod}", f"room for {goal.pod}", goal) for goal in search.waiting())
        return [each for each in goals if name in (_WAITING, each.name)]
    try:
        profile = parse.mig_profile(name)
    except ValueError:
        raise DriverError(
            f"cannot free {quote(name)}; write waiting, gpu, node, pod/NAMESPACE/NAME or a MIG profile such as 4g.40gb"
        ) from None
    request = ExactRequest(MIG_CLASS, (Selectors(search.snapshot.driver).equals("profile", profile),))
    return [_NamedGoal(profile, f"a {profile} partition", Goal([DeviceRequest("", "", (request,))]))]


def _plan(search: Search, name: str, noun: str, goal: Goal) -> Plan:
    if met := search.node_that_meets(goal):
        return Plan(goal=name, summary=f"Nothing to move: {met.name} can give {noun} as it is.")
    obstacles = dict[Obstacle, None]()
    for attempt in search.attempts(goal):
        if isinstance(attempt, Obstacle):
            obstacles[attempt] = None
            continue
        gpus = tuple(sorted(attempt.gpus))
        moves = tuple(
            decode(Move, {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid, "roomOn": node})
            for pod, node in attempt.evictions
        )
        summary = f"{text.counted(len(moves), 'move')} would free {noun}, on {some(gpus, 8)} of {attempt.node}."
        return Plan(goal=name, summary=summary, node=attempt.node, gpus=gpus, moves=moves)
    summary = f"No plan of up to {text.counted(search.most_moves, 'move')} frees {noun}."
    described = tuple(_described(search, each) for each in islice(obstacles, _MOST_OBSTACLES))
    return Plan(goal=name, summary=summary, obstacles=described)


def _described(search: Search, obstacle: Obstacle) -> str:
    return obstacle.described(has_taints=any(node.tainted for node in search.snapshot.nodes.values()))
