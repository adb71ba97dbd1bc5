"""Why one request fits nowhere, even by itself."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dra_driver.model.api.device import MODE_NOUNS, DeviceStatus
from dra_driver.model.api.shares import MEMORY_CAPACITIES
from dra_driver.model.common.errors import quote, some, suggest
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.model.kube.resource_slice import Device
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.capacity import consumption, memory_mib_for, most
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.selectors import compiled
from dra_driver.views import text
from dra_driver.views.fleet import holder_of, rules_named
from dra_driver.views.why.answer import Answer

# By why a GPU withholds a mode. What is likeliest to be put right comes first.
_WITHHELD = {
    "Unhealthy": ("Unhealthy", "the GPUs that would do are unhealthy"),
    "Cordoned": ("Cordoned", "the GPUs that would do are cordoned"),
    "Updating": ("Updating", "the GPUs that would do offer no {} for the moment"),
    "Detached": ("Updating", "the GPUs that would do are about to be back in service"),
    "Fabric": ("Updating", "the GPUs that would do wait for their NVSwitch fabric"),
    "Disk": ("Unhealthy", "the node of the GPUs that would do cannot write its state"),
    "Limiter": ("NotOffered", "no {} are offered, because the limiter fails on the GPUs that would do"),
    "GateOff": ("GateOff", "no {} are offered, because a feature gate is off"),
    "SchedulerBug": ("SchedulerBug", "no {} are offered, because of a known bug of this scheduler version"),
    "Pool": ("NotOffered", "no pool offers {} here"),
    "Hardware": ("NotOffered", "no GPU here can offer {}"),
    "StandingBy": ("NoGPUs", "the driver stands by on the GPU nodes"),
}
_PASSING = ("Unhealthy", "Cordoned", "Detached", "Updating")
_MEDIA_ENGINES = ("decoders", "encoders", "jpeg", "ofa")
_MOST_DETAILS = 4
_ROUNDING_PERCENT = 1  # a slice is a seventh of a GPU

_Matches = Sequence[tuple[NodeInfo, Device]]


def _place(gpu: DeviceStatus) -> str:
    return f"{gpu.node_name}/{gpu.name}"


@dataclass(frozen=True)
class UnmetRequest:
    request: ExactRequest
    allocator: Allocator
    gpus: Sequence[DeviceStatus]
    """On the nodes that the pod may go to, with the scheduler's claims for tenants."""

    def answer(self) -> Answer:
        request = self.request
        allocator = self.allocator
        classes = allocator.snapshot.class_selectors
        if request.device_class not in classes:
            remedy = suggest(request.device_class, classes) if classes else "install the chart"
            summary = f"there is no DeviceClass {quote(request.device_class)}"
            return Answer("NoSuchClass", summary, (), remedy.rstrip("?"))
        if not (matches := allocator.all_matching(request)):
            return self._of_no_match()
        if not self._fits(heeds_claims=False, heeds_taints=False):
            return self._of_size([device for _, device in matches])
        if self._fits(heeds_claims=True, heeds_taints=False) or not self._fits(heeds_claims=False, heeds_taints=True):
            return of_taints([request], allocator, self.gpus)
        tolerated = ((node, device) for node, device in matches if not request.untolerated(device.taints))
        return self._of_shortage([(node, it) for node, it in tolerated if consumption(it, request) is not None])

    def _fits(self, *, heeds_claims: bool, heeds_taints: bool) -> bool:
        allocator = replace(self.allocator, heeds_claims=heeds_claims, heeds_taints=heeds_taints)
        return bool(allocator.node_for([DeviceRequest("", "", (self.request,))]))

    def _withholding(self, gpus: Sequence[DeviceStatus]) -> dict[str, list[str]]:
        """What those that withhold the mode say, by reason."""
        places = defaultdict(list)
        for gpu in gpus:
            if withheld := gpu.withheld.get(self.request.mode):
                places[withheld.reason, withheld.message].append(_place(gpu))
        reasons = defaultdict(list)
        for (reason, message), names in places.items():
            reasons[reason].append(f"{some(names, 3)}: {message}")
        return {reason: reasons[reason] for reason in _WITHHELD if reason in reasons}

    def _of_withheld(self, reasons: dict[str, list[str]]) -> Answer:
        cause, summary = _WITHHELD[next(iter(reasons))]
        details = [line for lines in reasons.values() for line in lines][:_MOST_DETAILS]
        remedy = "wait until their maintenance is over" if cause == "Cordoned" else ""
        return Answer(cause, summary.format(MODE_NOUNS[self.request.mode]), tuple(details), remedy)

    def _meant_gpus(self) -> list[DeviceStatus]:
        """Those that the request is after, whether or not they offer what it needs."""
        request = self.request
        pool, is_pools, _ = request.device_class.partition(".pool.")
        gpus = [gpu for gpu in self.gpus if not is_pools or gpu.pool == pool]
        if request.profile:
            gpus = [gpu for gpu in gpus if any(each.name == request.profile for each in gpu.mig_profiles)]
        if others := tuple(each for each in request.selectors if not compiled(each).mentions("profile")):
            nodes = self.allocator.snapshot.nodes.values()
            selected = {(node.name, device.gpu) for node in nodes for device in node.pool.selected(others)}
            # One that is withdrawn has no device to try a selector on.
            named = (gpu for gpu in gpus if not gpu.offers and any(it in others[0] for it in (gpu.uuid, gpu.model)))
            selected |= {(gpu.node_name, gpu.name) for gpu in named}
            gpus = [gpu for gpu in gpus if (gpu.node_name, gpu.name) in selected]
        return gpus

    def _of_no_match(self) -> Answer:
        request = self.request
        matching = self.allocator.all_matching
        meant = self._meant_gpus()
        in_class = matching(replace(request, selectors=()))
        suspects = meant or ([] if in_class else self.gpus)
        reasons = self._withholding(suspects)
        if reasons and all(request.mode in gpu.withheld for gpu in suspects):
            return self._of_withheld(reasons)
        if not in_class:
            return Answer("SelectorMatchesNothing", f"DeviceClass {request.device_class} matches no device here")
        left = in_class
        for count, culprit in enumerate(request.selectors, 1):  # noqa: B007 - the first that leaves no device
            if not (narrower := matching(replace(request, selectors=request.selectors[:count]))):
                break
            left = narrower
        on_offer = self._values_for(culprit, left)
        profiles = {device.attributes.get("profile") for _, device in in_class}
        if request.profile and request.profile in culprit and request.profile not in profiles:
            owners = f"{some(map(_place, meant), 3)} could have it, but for a pool's mig.profiles or mig.layout"
            details = (*on_offer, *([owners] if meant else []))
            return Answer("NoSuchProfile", f"there is no MIG profile {request.profile} here", details)
        details = (f"the selector is {culprit}", *on_offer)
        return Answer("SelectorMatchesNothing", "a selector matches no device", details)

    def _values_for(self, expression: str, matches: _Matches) -> Iterator[str]:
        selector = compiled(expression)
        values = defaultdict(set)
        for node, device in matches:
            amounts = {name: format_bytes(each.value) for name, each in device.capacity.items()}
            for name, value in (node.pool.attributes(device) | amounts).items():
                if selector.mentions(name):
                    values[name].add(str(value))
        for name, found in values.items():
            yield f"on offer, {name} is {some(sorted(found), 12)}"

    def _of_size(self, devices: Sequence[Device]) -> Answer:
        request = self.request
        reasons = self._withholding(self._meant_gpus())
        # A GPU that is offered only whole has no compute to book.
        if "Limiter" in reasons and not all(name in it.capacity for it in devices for name, _ in request.capacity):
            return self._of_withheld({"Limiter": reasons["Limiter"]})
        for name, amount in request.capacity:
            limit = max(most(device, name) for device in devices)
            if not any(name in device.capacity for device in devices):
                remedy = suggest(name, sorted({each for device in devices for each in device.capacity}))
                return Answer("TooLarge", f"no matching device has the capacity {quote(name)}", (), remedy.rstrip("?"))
            if amount > limit:
                largest = format_bytes(limit) if name in MEMORY_CAPACITIES else limit
                summary = "it asks for more than any one device has"
                return Answer("TooLarge", summary, (f"the most {name} is {largest}",))
        if next(iter(reasons), None) in _PASSING and self._could_do_with_withheld():
            return self._of_withheld(reasons)
        details = tuple(line for lines in reasons.values() for line in lines)[:_MOST_DETAILS]
        return Answer("TooLarge", "no node has that many such devices, even when it is empty", details)

    def _could_do_with_withheld(self) -> bool:
        by_node = Counter(gpu.node_name for gpu in self._meant_gpus())
        return self.request.mode != "Whole" or max(by_node.values()) >= (self.request.count or 1)

    def _of_shortage(self, matches: _Matches) -> Answer:
        request = self.request
        count = request.count or 1
        places = {(node.name, device.gpu) for node, device in matches}
        idle = self._withholding([gpu for gpu in self._meant_gpus() if not gpu.tenants])
        if next(iter(idle), None) in (*_PASSING, "Disk", "Limiter") and request.count == 1:
            return self._of_withheld(idle)
        gpus = [gpu for gpu in self.gpus if (gpu.node_name, gpu.name) in places]
        free = {_place(gpu): self._free_mib(gpu) for gpu in gpus}
        gpus.sort(key=lambda gpu: -free[_place(gpu)])
        # A GPU that cannot be shared publishes its reserve too.
        usable = {(gpu.node_name, gpu.name): gpu.usable_mib or 0 for gpu in gpus}
        sizes = (((node.name, device.gpu), memory_mib_for(device, request)) for node, device in matches)
        each = min((min(size, usable[gpu]) for gpu, size in sizes if gpu in usable), default=0)
        withheld = (f"idle, but {lines[0]}" for lines in idle.values())
        states = (_state_of(gpu, free[_place(gpu)]) for gpu in gpus[: _MOST_DETAILS - 1])
        details = (*states, *withheld)[: _MOST_DETAILS + 1]
        remedy = "wait for a holder to end, or ask for less"
        total = sum(free.values())
        has_memory = each and total >= each * count
        with_room = [gpu for gpu in gpus if free[_place(gpu)]]
        if other := self._other_shortage(matches) or (has_memory and self._lacking_for_partitions(matches, with_room)):
            return Answer("Full", f"memory is free, but not enough {other}", details, remedy)
        # Where one GPU has enough, something else than its memory is taken.
        if has_memory and (request.mode == "MIG" or count > 1 or max(free.values()) < each):
            spread = f"{text.memory(total)} is free over {text.counted(len(with_room), 'GPU')}"
            of_one = "in slices where that profile can lie" if request.mode == "MIG" else "on one GPU"
            how = of_one if count == 1 else f"in {count} such pieces on one node"
            return Answer("Scattered", "memory is free, but scattered", (f"{spread}, but not {how}", *details), remedy)
        return Answer("Full", "the GPUs that would do are taken", details, remedy)

    def _free_mib(self, gpu: DeviceStatus) -> int:
        """None is free on a GPU that takes no more claims of the kind, as with seven partitions and one slice left."""
        node = self.allocator.snapshot.nodes[gpu.node_name]
        least = replace(self.request, capacity=(("memory", MIB),))
        devices = (device for device in node.pool.devices.values() if device.gpu == gpu.name)
        alike = (it for it in devices if self.request.mode != "MIG" or it.attributes.get("profile"))
        return (gpu.available.memory_mib or 0) if any(self.allocator.fits_on(node, least, it) for it in alike) else 0

    def _lacking_for_partitions(self, matches: _Matches, gpus: Sequence[DeviceStatus]) -> str | None:
        """What those GPUs together have too little of, so that moving partitions would not help."""
        count = self.request.count or 1
        profiles = {device.attributes.get("profile") for _, device in matches}
        needed = [each.compute_percent for gpu in gpus for each in gpu.mig_profiles if each.name in profiles]
        if self.request.mode != "MIG" or not needed:
            return None
        if sum(gpu.available.compute_percent or 0 for gpu in gpus) < min(needed) * count - _ROUNDING_PERCENT:
            return "compute"

        def has_engines(node: NodeInfo, device: Device) -> bool:
            engines = ((key, amount) for key, amount in device.counters.items() if key[1].startswith(_MEDIA_ENGINES))
            return all(
                amount + node.allocated.counters[key] <= node.pool.counters.get(key, 0) for key, amount in engines
            )

        return None if any(has_engines(node, device) for node, device in matches) else "media engines"

    def _other_shortage(self, matches: _Matches) -> str | None:
        """What keeps it off a shared device that has the memory."""
        for node, device in matches if self.request.count == 1 else ():
            consumed = consumption(device, self.request) or {}
            short = [name for name, amount in consumed.items() if amount > node.allocated.left_of(device, name)]
            if short and not set(short) & set(MEMORY_CAPACITIES):
                return "places for tenants" if short[0] == "shares" else short[0]
        return None


def of_taints(requests: Sequence[ExactRequest], allocator: Allocator, gpus: Sequence[DeviceStatus]) -> Answer:
    """A GPU's own taints are for its faults, and the others come from rules."""
    rules = defaultdict[tuple[str, str], set[str]](set)
    faults = {}
    for request in requests:
        for node, device in allocator.all_matching(request):
            for taint in request.untolerated(device.taints):
                if taint.rule:
                    rules[node.name, device.gpu].add(taint.rule)
                else:
                    faults[node.name, device.gpu] = f"it has the taint {taint.key}"
    messages = {(gpu.node_name, gpu.name): gpu.message for gpu in gpus}
    details = [f"{'/'.join(gpu)}: tainted by {rules_named(sorted(names))}" for gpu, names in rules.items()]
    details += [f"{'/'.join(gpu)}: {messages.get(gpu) or fault}" for gpu, fault in faults.items()]
    shown = tuple(details[:_MOST_DETAILS])
    if rules:
        remedy = "have an administrator delete the rule, or tolerate its taint in the request"
        return Answer("Tainted", "a DeviceTaintRule keeps it off the GPUs that would do", shown, remedy)
    return Answer(*_WITHHELD["Unhealthy"], shown, "have the GPU repaired, or its node rebooted")


def _state_of(gpu: DeviceStatus, free_mib: int) -> str:
    holders = some(dict.fromkeys(f"{each.namespace}/{holder_of(each)}" for each in gpu.tenants), 2)
    free = text.memory(free_mib) if free_mib else "nothing"
    return f"{_place(gpu)} has {free} free" + (f", beside {holders}" if holders else "")
