"""Finding the fewest moves that meet a goal, and telling whether a plan still holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import combinations, islice

from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.nodes import why_excluded
from dra_driver.views import text
from dra_driver.views.defrag.goals import WAITING, Goal, goals_of
from dra_driver.views.defrag.pins import name_of, why_over_budget, why_pinned
from dra_driver.views.defrag.plan import Move, Plan
from dra_driver.views.defrag.scene import Demand, Place, Scene

_MOST_GOALS = 20
_MOST_SETS = 300  # of one size, on one GPU or node
_MOST_OBSTACLES = 5


class _ObstacleError(Exception):
    pass


@dataclass
class Search:
    scene: Scene
    most_moves: int
    nodes: Set[str] | None = None
    """The only ones on which to make room."""
    namespace: str | None = None
    """The only one whose pods may be moved."""
    _with_gpu_room: dict[str, list[Place]] = field(default_factory=dict)

    def plan(self, name: str | None) -> Plan:
        """With no name, for a waiting pod if there is one, and otherwise for a whole GPU."""
        goals = goals_of(self.scene, name or WAITING) or ([] if name else goals_of(self.scene, "gpu"))
        # Replicas that wait side by side need only one search.
        alike = {repr((goal.demand, goal.pod and _placing(goal.pod))): goal for goal in reversed(goals)}
        plans = []
        for goal in [goal for goal in goals if any(goal is each for each in alike.values())][:_MOST_GOALS]:
            plans.append(self._plan_for(goal))
            if plans[-1].moves:
                return plans[-1]
        nothing = Plan(
            goal=name or WAITING, summary="Nothing to move: no such pod waits for GPUs that moves could free."
        )
        return next((plan for plan in plans if plan.obstacles), plans[0] if plans else nothing)

    def why_stale(self, plan: Plan, done: int) -> str | None:
        """`done` of its moves have been made."""
        place = self.scene.places.get(plan.node)
        goals = goals_of(self.scene, plan.goal)
        moves = plan.moves[done:]
        if not goals:
            return f"{plan.goal} waits no longer"
        if not place or not goals[0].suits(place):
            return f"{plan.node} can no longer give {goals[0].noun}"
        if met := self._already_met(goals[0]):
            return f"{met.name} can now give {goals[0].noun} without it"
        for move in moves:
            pod = place.pods.get(move.uid)
            if not pod or move.uid in place.leaving or name_of(pod) != str(move):
                return f"{move} has gone from {plan.node}"
        moved = frozenset(move.uid for move in moves)
        gpus = frozenset(plan.gpus)
        if not (_touched(place, moved) <= gpus and goals[0].is_met(place, moved, gpus)):
            return f"its moves would no longer free {goals[0].noun}"
        try:
            self._moves(goals[0], place, [place.pods[move.uid] for move in moves], gpus)
        except _ObstacleError as obstacle:
            return str(obstacle)
        return None

    def _places_for(self, goal: Goal) -> list[Place]:
        chosen = (place for name, place in self.scene.places.items() if self.nodes is None or name in self.nodes)
        return [place for place in chosen if goal.suits(place)]

    def _already_met(self, goal: Goal) -> Place | None:
        return next((place for place in self._places_for(goal) if goal.is_met(place)), None)

    def _plan_for(self, goal: Goal) -> Plan:
        if met := self._already_met(goal):
            return Plan(goal=goal.name, summary=f"Nothing to move: {met.name} can give {goal.noun} as it is.")
        places = self._places_for(goal)
        obstacles = dict[str, None]()
        for size in range(1, self.most_moves + 1):
            sets = [(place, moved) for place in places for moved in _sets_to_move(goal, place, size)]
            for place, moved in sorted(sets, key=lambda each: _importance(*each)):
                idle = {gpu for gpu in place.untainted if goal.spans_gpus and not place.tenants[gpu]}
                if not goal.is_met(place, moved, gpus := _touched(place, moved) | idle):
                    continue
                try:
                    moves = self._moves(goal, place, sorted((place.pods[uid] for uid in moved), key=name_of), gpus)
                except _ObstacleError as obstacle:
                    obstacles[str(obstacle)] = None
                    continue
                where = f"{text.some(sorted(gpus), 8)} of {place.name}"
                summary = f"{text.counted(size, 'move')} would free {goal.noun}, on {where}."
                return Plan(goal=goal.name, summary=summary, node=place.name, gpus=tuple(sorted(gpus)), moves=moves)
        summary = f"No plan of up to {text.counted(self.most_moves, 'move')} frees {goal.noun}."
        return Plan(goal=goal.name, summary=summary, obstacles=tuple(islice(obstacles, _MOST_OBSTACLES)))

    def _moves(self, goal: Goal, source: Place, pods: Sequence[Object], held: Set[str]) -> tuple[Move, ...]:
        """Raises _ObstacleError."""
        if tainted := source.tainted & held:
            raise _ObstacleError(f"{min(tainted)} of {source.name} has a taint, and so is not freed")
        for pod in pods:
            is_out = self.namespace not in (None, pod["metadata"]["namespace"])
            if reason := "it is in another namespace" if is_out else why_pinned(pod, self.scene.recreators):
                raise _ObstacleError(f"{name_of(pod)}: {reason}")
        if reason := why_over_budget(pods, self.scene.budgets):
            raise _ObstacleError(reason)
        coming = defaultdict[str, list[Demand]](list)
        moves = []
        open_gpus = source.tenants.keys() - held
        gone = source.leaving | {pod["metadata"]["uid"] for pod in pods}
        beside_goal = [goal.demand or Demand([], {})]
        for pod in pods:
            if not (demand := self.scene.demand_of_replacement(pod)):
                raise _ObstacleError(
                    f"{name_of(pod)}: its claim's template is gone, or asks for another driver's devices"
                )
            # Wherever the plan has room for it, the scheduler may put it on another GPU of the same node.
            if source.has_gpu_room(demand, gpus=open_gpus):
                beside_goal.append(demand)
                if not source.has_host_room(Demand.of_all(beside_goal), gone):
                    raise _ObstacleError(f"{name_of(pod)}: it could come back to its node, which lacks CPU or memory")
            is_tied = self.scene.is_tied(pod)
            for place in (source, *(() if is_tied else self._others_for(demand, source))):
                both = Demand.of_all([*coming[place.name], demand])
                if place is source:
                    fits = source.has_gpu_room(both, gpus=source.untainted - held)
                else:
                    fits = place.takes(both, gpus=place.untainted)
                if fits and not why_excluded(pod, place.node):
                    coming[place.name].append(demand)
                    names = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
                    moves.append(Move.model_validate(names | {"roomOn": place.name}))
                    break
            else:
                only = " of its node, to which its volumes or constraints may tie it," * is_tied
                but = ", leaving out those with taints" * any(it.tainted for it in self.scene.places.values())
                raise _ObstacleError(f"{name_of(pod)}: no other GPU{only} has room for it{but}")
        return tuple(moves)

    def _others_for(self, demand: Demand, source: Place) -> Iterator[Place]:
        if (key := repr((demand.requests, demand.constraints))) not in self._with_gpu_room:
            self._with_gpu_room[key] = [it for it in self.scene.places.values() if it.has_gpu_room(demand)]
        return (place for place in self._with_gpu_room[key] if place is not source)


def _placing(pod: Object) -> list[object]:
    return [pod["spec"].get(key) for key in ("nodeSelector", "affinity", "tolerations")]


def _touched(place: Place, moved: Set[str]) -> frozenset[str]:
    return frozenset(gpu for gpu, uids in place.tenants.items() if uids & moved)


def _importance(place: Place, moved: Set[str]) -> tuple[int, str, list[str]]:
    pods = [place.pods[uid] for uid in moved]
    return max(pod["spec"].get("priority", 0) for pod in pods), place.name, sorted(map(name_of, pods))


def _sets_to_move(goal: Goal, place: Place, size: int) -> set[frozenset[str]]:
    """Some tenants of one GPU, or all tenants of several."""
    busy = [uids for uids in place.tenants.values() if uids]
    sets = set(busy)
    if goal.name == "node":
        sets = {frozenset[str]().union(*busy)}
    elif goal.spans_gpus:
        few = sorted((uids for uids in sets if len(uids) <= size), key=sorted)
        groups = (group for count in range(2, len(few) + 1) for group in combinations(few, count))
        sets |= {frozenset[str]().union(*group) for group in islice(groups, _MOST_SETS)}
    for uids in busy if goal.demand else ():
        largest_first = sorted(uids, key=lambda uid: (-place.booked[uid], uid))
        sets |= set(map(frozenset, islice(combinations(largest_first, size), _MOST_SETS)))
    return {each for each in sets if len(each) == size and each <= place.pods.keys()}
