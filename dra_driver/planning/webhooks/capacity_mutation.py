"""What the webhook does to a request's `capacity`, so that the scheduler books what was asked for and no more."""

import json
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass

from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.model.common import names
from dra_driver.model.common.errors import InvalidError, Problem, errors_under, refuse
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, format_bytes, parse_quantity
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY
from dra_driver.planning.scheduling.device_classes import DeviceClasses, amounts_of
from dra_driver.planning.translation.cel import Selectors
from dra_driver.planning.translation.fleet import Fleet, GpuKind, Slots, why_not_rounded_up
from dra_driver.planning.webhooks.capacity_requests import check_capacity

# A selector that stands for dropped amounts starts with this comment, and then has them in JSON.
_DROPPED = "// capacity.requests: "
_LEAST = "0"  # the scheduler rounds it up to a device's minimum


@dataclass(frozen=True)
class CapacityRules:
    classes: DeviceClasses
    fleet: Fleet
    round_up_shares: bool = False
    has_other_plugins: bool = False
    """NVIDIA's plugin serves some nodes under the same driver name."""

    def created(self, spec: Object, *, is_template: bool) -> Object:
        """A copy of the claim's spec, to store. Raises InvalidError."""
        spec = deepcopy(spec)
        for path, request in self.classes.requests_in(spec):
            if not self.fleet.has_capacity:
                with errors_under(f"{path}.capacity"):
                    self._select_by_amounts(request)
            elif not is_template:
                _restore_amounts(request)
                self._fit_beside_shares(request)
                self._book_usable_memory(request)
        return spec

    def _fit_beside_shares(self, request: Object) -> None:
        """The scheduler checks capacity even for admin access, and a request that names no memory needs all of it."""
        all_have_memory = all(kind.memory_mib for kind in self.fleet.seen)
        if request.get("adminAccess") and "memory" not in amounts_of(request) and all_have_memory:
            request["capacity"] = {"requests": amounts_of(request) | {"memory": _LEAST}}

    def _book_usable_memory(self, request: Object) -> None:
        """`memory` has to be a GPU's total, which selectors compare, so a second capacity leaves out the reserve."""
        amounts = amounts_of(request)
        name = request["deviceClassName"]
        is_ours_alone = name == names.SHARE_CLASS or self.classes.pool_of(name) or not self.has_other_plugins
        if "memory" in amounts and name != names.MIG_CLASS and is_ours_alone:
            amounts[USABLE_MEMORY] = amounts["memory"]

    def _select_by_amounts(self, request: Object) -> None:
        """The API server is about to drop the amounts, so a selector must find a device that has them."""
        amounts = amounts_of(request)
        name = request["deviceClassName"]
        if not amounts or _dropped_amounts(request):
            return
        checked = check_capacity(amounts, name, self.classes.driver, kept=True)
        if errors := [problem for problem in checked if not problem.warning]:
            raise InvalidError(errors)
        selectors = Selectors(self.classes.driver)
        in_slot = name != names.MIG_CLASS and not request.get("adminAccess") and self._gets_a_slot(name, amounts)
        # A device that one tenant has to itself counts no tenants, and only a slot has a part of the compute.
        unlisted = ("shares", USABLE_MEMORY) if in_slot else ("shares", USABLE_MEMORY, "compute")
        needed = {key: str(it) for key, it in sorted(amounts.items()) if key not in unlisted and parse_quantity(it)}
        if in_slot and "memory" in needed:
            needed[USABLE_MEMORY] = needed.pop("memory")
        parts = [selectors.has_at_least(key, amount) for key, amount in needed.items()]
        if in_slot:
            parts.append(selectors.equals("type", "share"))
        comment = _DROPPED + json.dumps(amounts, sort_keys=True)
        selector = {"cel": {"expression": f"{comment}\n{' && '.join(parts) or 'true'}"}}
        request["selectors"] = [*(request.get("selectors") or ()), selector]

    def _gets_a_slot(self, device_class: str, amounts: Object) -> bool:
        """Or else a whole GPU. Raises InvalidError if it may get neither."""
        memory_mib = -(-parse_quantity(amounts.get("memory", 0)) // MIB)
        compute = parse_quantity(amounts.get("compute", 0))
        pool = self.classes.pool_of(device_class)
        kinds = [each for each in self.fleet.seen if pool in (None, each.pool)] or list(self.fleet.assumed)
        slots = [kind.slots for kind in kinds if kind.slots]
        if not slots and device_class == names.SHARE_CLASS:
            # A pool that was applied a moment ago has not cut its GPUs yet.
            slots = [kind.slots for kind in self.fleet.assumed if kind.slots]
        if slots and (pool or device_class == names.SHARE_CLASS):
            if not any(each.memory_mib >= memory_mib and each.compute >= compute for each in slots):
                refuse("", _more_than_a_slot(max(slots, key=lambda it: it.memory_mib)))
            return True
        if not self.round_up_shares or device_class == names.SHARE_CLASS:
            refuse("", self._no_slot(device_class, memory_mib, kinds))
        return False

    def _no_slot(self, device_class: str, memory_mib: int, kinds: list[GpuKind]) -> str:
        pools = sorted({it.pool for it in kinds if it.pool and it.slots and it.slots.memory_mib >= memory_mib})
        if pools:
            return (
                f"would book a whole GPU, since the cluster has {CONSUMABLE_CAPACITY} off; a slot of the GPUPool "
                f"{pools[0]} would serve it, so use the class {names.SHARE_CLASS}"
            )
        remedy = "" if device_class == names.SHARE_CLASS else f". A pool's slots are in the class {names.SHARE_CLASS}"
        return why_not_rounded_up(memory_mib, kinds) + remedy


def keep_additions(request: Object, was: Object) -> None:
    """`kubectl apply` takes out what was added to the request, which the API server would refuse as a change."""
    if _dropped_amounts(was) and was["selectors"][:-1] == (request.get("selectors") or []):
        request["selectors"] = was["selectors"]
    if request.get("adminAccess") and "memory" not in amounts_of(request) and amounts_of(was).get("memory") == _LEAST:
        request["capacity"] = {"requests": amounts_of(request) | {"memory": _LEAST}}
    if "memory" in amounts_of(request) and USABLE_MEMORY in amounts_of(was):
        amounts_of(request).setdefault(USABLE_MEMORY, amounts_of(was)[USABLE_MEMORY])


def _dropped_amounts(request: Object) -> Object | None:
    for selector in (request.get("selectors") or ())[-1:]:
        comment = selector["cel"]["expression"].partition("\n")[0]
        with suppress(ValueError):
            amounts = comment.startswith(_DROPPED) and json.loads(comment.removeprefix(_DROPPED))
            if isinstance(amounts, dict):
                return amounts
    return None


def _restore_amounts(request: Object) -> None:
    """For a claim from a template that was stored before the gate came on. It would now book all of a GPU."""
    amounts = _dropped_amounts(request)
    if amounts and not amounts_of(request):
        request["capacity"] = {"requests": amounts}
        request["selectors"] = request["selectors"][:-1]


def _more_than_a_slot(largest: Slots) -> str:
    return (
        f"would get only one slot, since the cluster has {CONSUMABLE_CAPACITY} off, and the largest has "
        f"{format_bytes(largest.memory_mib * MIB)} and {largest.compute}% of the compute; write one request for each "
        "slot, or ask by the pod's annotations"
    )


def too_small(spec: Object, rules: CapacityRules) -> Iterator[Problem]:
    """Warns of a share that is too small for CUDA on every GPU, unless it has a config, which may raise its limit."""
    if not rules.fleet.has_capacity or (spec.get("devices") or {}).get("config"):
        return
    for path, request in rules.classes.requests_in(spec):
        name = request["deviceClassName"]
        pool = rules.classes.pool_of(name)
        kinds = [kind for kind in rules.fleet.seen if "Share" in kind.offers and pool in (None, kind.pool)]
        least = min((kind.context_mib or 0 for kind in kinds), default=0)
        asked = amounts_of(request).get("memory", 0)
        with suppress(ValueError):  # the validating webhook says what is wrong with it, as with less than 1Mi
            if name != names.MIG_CLASS and MIB <= parse_quantity(asked) <= least * MIB:
                message = (
                    f"is too little for CUDA: each process needs {least}Mi for its context alone, or somewhat less "
                    "under MPS or on a MIG partition; ask for that much more than the program allocates"
                )
                yield Problem(f"{path}.capacity.requests.memory", message, warning=True)
