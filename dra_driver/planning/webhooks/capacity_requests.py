"""The checks of a request's `capacity` that need no cluster."""

from collections.abc import Iterator, Mapping

from dra_driver.model.api.shares import CAPACITIES, MEMORY_CAPACITIES, USABLE_MEMORY
from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem, quote, suggest
from dra_driver.model.common.names import MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.quantity import MIB, larger_spelling, parse_quantity
from dra_driver.model.kube.cluster import CONSUMABLE_CAPACITY
from dra_driver.planning.slices.devices import ENGINE_CAPACITIES


def check_capacity(requests: Mapping[str, object], device_class: str, driver: str, *, kept: bool) -> Iterator[Problem]:
    """`kept`: the API server has the gate, and so keeps the field."""
    for name, value in requests.items():
        if name == USABLE_MEMORY and value == requests.get("memory"):
            continue  # the webhook's copy, whose faults are told once
        yield from (problem.under(field_path(["requests", name])) for problem in _check_amount(name, value))
    if requests and not kept:
        yield Problem("", _dropped(requests, device_class, driver), warning=True)
    elif requests and device_class == SHARE_CLASS and "memory" not in requests:
        yield Problem("requests", "names no memory, so the share may book all of a GPU's; add memory", warning=True)


def _check_amount(name: str, value: object) -> Iterator[Problem]:
    known = (*CAPACITIES, *ENGINE_CAPACITIES)
    if name not in known and not name.startswith("memorySlice"):
        remedy = suggest(name.rpartition("/")[2], known)
        yield Problem("", f"no device has this capacity, so the pod would wait for ever; {remedy}")
        return
    try:
        amount = parse_quantity(value)
    except ValueError as error:
        no_number = f'{quote(value)} is not a number; write it like "25"'
        yield Problem("", str(error) if name in MEMORY_CAPACITIES else no_number)
        return
    if amount < 0:
        yield Problem("", f"must be at least 0, not {quote(value)}")
    elif name == "compute" and amount > 100:
        yield Problem("", f"is in percent of one device, so it must be at most 100, not {quote(value)}")
    elif name == "compute" and amount == 1 and str(value) != "1":
        yield Problem("", f'is in percent, so {quote(value)} books 1%; a quarter is "25"', warning=True)
    elif name in MEMORY_CAPACITIES and 0 < amount < MIB:
        yield Problem("", f"is in bytes, so {quote(value)} books 1Mi; {larger_spelling(value)}", warning=True)


def _dropped(requests: Mapping[str, object], device_class: str, driver: str) -> str:
    dropped = f"a cluster without {CONSUMABLE_CAPACITY} cannot book this"
    if device_class == MIG_CLASS:
        return f"{dropped}, so the claim gets all of a partition that has at least as much"
    unless = "one slot covers it" if device_class == SHARE_CLASS else "the chart's roundUpShares gives it a whole GPU"
    wanted = quote(requests["memory"]) if "memory" in requests else "what you need"
    return (
        f"{dropped}, and refuses the claim unless {unless}; "
        f"have a GPUPool set share.slots, and ask for N slots that add up to {wanted}: "
        f"requests: [{{name: gpu, exactly: {{deviceClassName: {SHARE_CLASS}, count: N}}}}], "
        f"constraints: [{{matchAttribute: {driver}/parentUUID}}]"
    )
