"""Why one request fits nowhere, even by itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dra_driver.model.api.device import MODE_NOUNS, DeviceStatus
from dra_driver.model.api.shares import MEMORY_CAPACITIES
from dra_driver.model.common.errors import quote, suggest
from dra_driver.model.common.quantity import format_bytes
from dra_driver.planning.scheduling.taints import RULE
from dra_driver.views import text
from dra_driver.views.fleet import holder_of, rules_named
from dra_driver.views.requests import Ask, DeviceRequest
from dra_driver.views.why.answer import Answer
from dra_driver.views.why.fitting import Fitter
from dra_driver.views.why.stock import Books, Device, Stock

# By why a GPU withholds a mode. What is likeliest to be put right comes first.
_WITHHELD = {
    "Unhealthy": ("Unhealthy", "the GPUs that would do are unhealthy"),
    "Updating": ("Updating", "the GPUs that would do offer no {} for the moment"),
    "Fabric": ("Updating", "the GPUs that would do wait for their NVSwitch fabric"),
    "Limiter": ("NotOffered", "no {} are offered, because the limiter fails on the GPUs that would do"),
    "GateOff": ("GateOff", "no {} are offered, because a feature gate is off"),
    "SchedulerBug": ("SchedulerBug", "no {} are offered, because of a known bug of this scheduler version"),
    "Pool": ("NotOffered", "no pool offers {} here"),
    "Hardware": ("NotOffered", "no GPU here can offer {}"),
    "StandingBy": ("NoGPUs", "the driver stands by on the GPU nodes"),
}
_PASSING = ("Unhealthy", "Updating")
_MOST_DETAILS = 4


def _place(gpu: DeviceStatus) -> str:
    return f"{gpu.node_name}/{gpu.name}"


@dataclass(frozen=True)
class Inquiry:
    ask: Ask
    fitter: Fitter
    gpus: Sequence[DeviceStatus]
    """On the nodes that the pod may go to, with the scheduler's claims for tenants."""

    def answer(self) -> Answer:
        ask = self.ask
        stock = self.fitter.stock
        if ask.device_class not in stock.classes:
            remedy = suggest(ask.device_class, stock.classes) if stock.classes else "install the chart"
            return Answer("NoSuchClass", f"there is no DeviceClass {quote(ask.device_class)}", (), remedy.rstrip("?"))
        if not (devices := stock.matching(ask)):
            return self._of_no_match()
        if not self._fits(replace(self.fitter, books=Books(), heeds_taints=False)):
            return self._of_size(devices)
        if self._fits(replace(self.fitter, heeds_taints=False)) or not self._fits(replace(self.fitter, books=Books())):
            return of_taints([ask], stock, self.gpus)
        return self._of_room(
            [each for each in devices if each.demand(ask) is not None and not each.is_tainted_for(ask)]
        )

    def _fits(self, fitter: Fitter) -> bool:
        return bool(fitter.node_for([DeviceRequest("", "", (self.ask,))]))

    def _withholding(self, gpus: Sequence[DeviceStatus]) -> dict[str, list[str]]:
        """What those that withhold the mode say, by reason."""
        places = defaultdict(list)
        for gpu in gpus:
            if withheld := gpu.withheld.get(self.ask.mode):
                places[withheld.reason, withheld.message].append(_place(gpu))
        said = defaultdict(list)
        for (reason, message), names in places.items():
            said[reason].append(f"{text.some(names, 3)}: {message}")
        return {reason: said[reason] for reason in _WITHHELD if reason in said}

    def _of_withheld(self, said: dict[str, list[str]]) -> Answer:
        cause, summary = _WITHHELD[next(iter(said))]
        details = [line for lines in said.values() for line in lines][:_MOST_DETAILS]
        return Answer(cause, summary.format(MODE_NOUNS[self.ask.mode]), tuple(details))

    def _meant_gpus(self) -> list[DeviceStatus]:
        """Those that the request is after, whether or not they offer what it needs."""
        ask = self.ask
        stock = self.fitter.stock
        pool, is_pools, _ = ask.device_class.partition(".pool.")
        gpus = [gpu for gpu in self.gpus if not is_pools or gpu.pool == pool]
        if ask.profile:
            gpus = [gpu for gpu in gpus if any(each.name == ask.profile for each in gpu.mig_profiles)]
        if others := [each for each in ask.selectors if not stock.selector(each).mentions("profile")]:
            selected = {device.gpu for device in stock.selected(others)}
            # One that is withdrawn has no device to try a selector on.
            named = (gpu for gpu in gpus if not gpu.offers and any(it in others[0] for it in (gpu.uuid, gpu.model)))
            selected |= {(gpu.node_name, gpu.name) for gpu in named}
            gpus = [gpu for gpu in gpus if (gpu.node_name, gpu.name) in selected]
        return gpus

    def _of_no_match(self) -> Answer:
        ask = self.ask
        stock = self.fitter.stock
        meant = self._meant_gpus()
        in_class = stock.matching(replace(ask, selectors=()))
        suspects = meant or ([] if in_class else self.gpus)
        if all(ask.mode in gpu.withheld for gpu in suspects) and (said := self._withholding(suspects)):
            return self._of_withheld(said)
        if not in_class:
            return Answer("SelectorMatchesNothing", f"DeviceClass {ask.device_class} matches no device here")
        culprit = next(
            ask.selectors[count - 1]
            for count in range(1, len(ask.selectors) + 1)
            if not stock.matching(replace(ask, selectors=ask.selectors[:count]))
        )
        on_offer = self._values_for(
            culprit, stock.matching(replace(ask, selectors=ask.selectors[: ask.selectors.index(culprit)]))
        )
        if ask.profile and ask.profile in culprit and all(it.attribute("profile") != ask.profile for it in in_class):
            owners = f"{text.some(map(_place, meant), 3)} could have it, but for a pool's mig.profiles or mig.layout"
            details = (*on_offer, *([owners] if meant else []))
            return Answer("NoSuchProfile", f"there is no MIG profile {ask.profile} here", details)
        return Answer(
            "SelectorMatchesNothing", "a selector matches no device", (f"the selector is {culprit}", *on_offer)
        )

    def _values_for(self, expression: str, devices: Sequence[Device]) -> Iterator[str]:
        selector = self.fitter.stock.selector(expression)
        values = defaultdict(set)
        for device in devices:
            for name in filter(selector.mentions, device.raw.get("attributes", ())):
                values[name].add(str(device.attribute(name)))
            for name in filter(selector.mentions, device.capacity):
                values[name].add(device.raw["capacity"][name]["value"])
        for name, found in values.items():
            yield f"on offer, {name} is {text.some(sorted(found), 12)}"

    def _of_size(self, devices: Sequence[Device]) -> Answer:
        ask = self.ask
        said = self._withholding(self._meant_gpus())
        # A GPU that is offered only whole has no compute to book.
        if "Limiter" in said and not all(name in it.capacity for it in devices for name, _ in ask.capacity):
            return self._of_withheld({"Limiter": said["Limiter"]})
        for name, amount in ask.capacity:
            most = max(device.most(name) for device in devices)
            if not any(name in device.capacity for device in devices):
                remedy = suggest(name, sorted({each for device in devices for each in device.capacity}))
                return Answer("TooLarge", f"no matching device has the capacity {quote(name)}", (), remedy.rstrip("?"))
            if amount > most:
                largest = format_bytes(most) if name in MEMORY_CAPACITIES else most
                return Answer(
                    "TooLarge", "it asks for more than any one device has", (f"the most {name} is {largest}",)
                )
        if next(iter(said), None) in _PASSING and self._could_do_with_withheld():
            return self._of_withheld(said)
        details = tuple(line for lines in said.values() for line in lines)[:_MOST_DETAILS]
        return Answer("TooLarge", "no node has that many such devices, even when it is empty", details)

    def _could_do_with_withheld(self) -> bool:
        nodes = defaultdict(list)
        for gpu in self._meant_gpus():
            nodes[gpu.node_name].append(gpu)
        return self.ask.mode != "Whole" or max(map(len, nodes.values())) >= (self.ask.count or 1)

    def _of_room(self, devices: Sequence[Device]) -> Answer:
        ask = self.ask
        places = {device.gpu for device in devices}
        idle = self._withholding([gpu for gpu in self._meant_gpus() if not gpu.tenants])
        if next(iter(idle), None) in (*_PASSING, "Limiter") and ask.count == 1:
            return self._of_withheld(idle)
        gpus = [gpu for gpu in self.gpus if (gpu.node_name, gpu.name) in places]
        gpus.sort(key=lambda gpu: -(gpu.available.memory_mib or 0))
        free = [gpu.available.memory_mib or 0 for gpu in gpus]
        # A GPU that cannot be shared publishes its reserve too.
        usable = {(gpu.node_name, gpu.name): gpu.usable_mib or 0 for gpu in gpus}
        each = min((min(it.memory_mib_for(ask), usable[it.gpu]) for it in devices if it.gpu in usable), default=0)
        details = [*map(_state_of, gpus[: _MOST_DETAILS - 1]), *(f"idle, but {it[0]}" for it in idle.values())][
            : _MOST_DETAILS + 1
        ]
        remedy = "wait for a holder to end, or ask for less"
        if other := self._other_shortage(devices):
            return Answer("Full", f"memory is free, but not enough {other}", tuple(details), remedy)
        if each and sum(free) >= each * (ask.count or 1):
            spread = f"{text.memory(sum(free))} is free over {text.counted(sum(map(bool, free)), 'GPU')}"
            how = (
                "on one node"
                if ask.count != 1
                else "in slices where that profile can lie"
                if ask.mode == "MIG"
                else "on one GPU"
            )
            return Answer("Scattered", "memory is free, but scattered", (f"{spread}, but not {how}", *details), remedy)
        return Answer("Full", "the GPUs that would do are taken", tuple(details), remedy)

    def _other_shortage(self, devices: Sequence[Device]) -> str | None:
        """What keeps it off a shared device that has the memory."""
        books = self.fitter.books
        for device in devices if self.ask.count == 1 else ():
            short = [
                name for name, amount in (device.demand(self.ask) or {}).items() if amount > books.left_of(device, name)
            ]
            if short and not set(short) & set(MEMORY_CAPACITIES):
                return "places for tenants" if short[0] == "shares" else short[0]
        return None


def of_taints(asks: Sequence[Ask], stock: Stock, gpus: Sequence[DeviceStatus]) -> Answer:
    """A GPU's own taints are for its faults, and the others come from rules."""
    rules = defaultdict[tuple[str, str], set[str]](set)
    faults = {}
    for ask in asks:
        for device in stock.matching(ask):
            for taint in device.taints_against(ask):
                if RULE in taint:
                    rules[device.gpu].add(taint[RULE])
                else:
                    faults[device.gpu] = f"it has the taint {taint['key']}"
    messages = {(gpu.node_name, gpu.name): gpu.message for gpu in gpus}
    details = [f"{'/'.join(gpu)}: tainted by {rules_named(sorted(names))}" for gpu, names in rules.items()]
    details += [f"{'/'.join(gpu)}: {messages.get(gpu) or fault}" for gpu, fault in faults.items()]
    shown = tuple(details[:_MOST_DETAILS])
    if rules:
        remedy = "have an administrator delete the rule, or tolerate its taint in the request"
        return Answer("Tainted", "a DeviceTaintRule keeps it off the GPUs that would do", shown, remedy)
    return Answer(*_WITHHELD["Unhealthy"], shown, "have the GPU repaired, or its node rebooted")


def _state_of(gpu: DeviceStatus) -> str:
    holders = text.some(dict.fromkeys(f"{each.namespace}/{holder_of(each)}" for each in gpu.tenants), 2)
    free = text.memory(gpu.available.memory_mib) if gpu.available.memory_mib else "nothing"
    return f"{_place(gpu)} has {free} free" + (f", beside {holders}" if holders else "")
