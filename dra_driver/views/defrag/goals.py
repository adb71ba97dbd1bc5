"""What moves are meant to free."""

from collections.abc import Set
from dataclasses import dataclass

from dra_driver.model.api.gpu_request import parse_profile_name
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.names import MIG_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.nodes import why_excluded
from dra_driver.planning.translation.cel import Selectors
from dra_driver.views.defrag.pins import name_of
from dra_driver.views.defrag.scene import Demand, Place, Scene
from dra_driver.views.fleet import node_state
from dra_driver.views.requests import Ask, DeviceRequest

WAITING = "waiting"


@dataclass(frozen=True)
class Goal:
    name: str
    noun: str
    demand: Demand | None = None
    """None: GPUs with no tenants."""
    pod: Object | None = None

    @property
    def spans_gpus(self) -> bool:
        counts = [max(ask.count or 2 for ask in each.asks) for each in self.demand.requests] if self.demand else []
        return self.name == "node" or sum(counts) > 1

    def suits(self, place: Place) -> bool:
        is_open = not why_excluded(self.pod, place.node) if self.pod else node_state(place.node) == "Ready"
        return is_open and bool(place.tenants) and not (self.name == "node" and place.tainted)

    def is_met(self, place: Place, moved: Set[str] = frozenset(), gpus: Set[str] | None = None) -> bool:
        """Once those pods have gone, and on `gpus` alone."""
        if self.demand:
            return place.takes(self.demand, moved | place.leaving, gpus)
        idle = [place.tenants[gpu] <= moved and (gpus is None or gpu in gpus) for gpu in place.untainted]
        return all(idle) if self.name == "node" else any(idle)


def goals_of(scene: Scene, name: str) -> list[Goal]:
    """The most urgent first. A pod that does not wait for GPUs gives none."""
    if name in ("gpu", "node"):
        return [Goal(name, "a whole GPU" if name == "gpu" else "all GPUs of a node")]
    if name == WAITING or name.startswith("pod/"):
        return [goal for goal in _of_waiting_pods(scene) if name in (WAITING, goal.name)]
    try:
        profile = parse_profile_name(name)
    except ValueError:
        raise DriverError(
            f"cannot free {quote(name)}; write waiting, gpu, node, pod/NAMESPACE/NAME or a MIG profile such as 4g.40gb"
        ) from None
    ask = Ask(MIG_CLASS, (Selectors(scene.driver).equals("profile", profile),))
    return [Goal(profile, f"a {profile} partition", Demand([DeviceRequest("", "", (ask,))], {}))]


def _of_waiting_pods(scene: Scene) -> list[Goal]:
    def waits(pod: Object) -> bool:
        is_refused = any(it.get("reason") == "Unschedulable" for it in pod.get("status", {}).get("conditions", ()))
        return is_refused and not ("deletionTimestamp" in pod["metadata"] or pod["spec"].get("nodeName"))

    def urgency(pod: Object) -> tuple[int, str, str]:
        return -pod["spec"].get("priority", 0), pod["metadata"]["creationTimestamp"], name_of(pod)

    return [
        Goal(f"pod/{name_of(pod)}", f"room for {name_of(pod)}", demand, pod)
        for pod in sorted(filter(waits, scene.pods), key=urgency)
        if (demand := scene.demand_of(pod)) and not (scene.is_allocated(pod) or scene.is_tied(pod))
    ]
