"""`kubectl gpu quota`"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dra_driver.model.common.objects import Object
from dra_driver.planning.queueing.bookings import COMPUTE, GPUS, MEMORY, PERCENT
from dra_driver.planning.queueing.quotas import Charge, Quota
from dra_driver.views import text

_FIELDS = {MEMORY: "memoryMiB", COMPUTE: "compute", GPUS: "gpus"}
_COLUMNS = ("guaranteed", "limit", "used", "borrowed", "waiting")


def _figures(amounts: Mapping[str, int]) -> Object:
    return {_FIELDS[name]: amount / PERCENT if name == COMPUTE else amount for name, amount in amounts.items()}


def of_gpu_quota(quota: Quota, status: Object) -> Object:
    """`status` is empty until the controller has counted."""
    return _of(quota) | {"pools": sorted(quota.pools), "dryRun": quota.is_dry_run} | status


def of_resource_quota(quota: Quota, used: Charge, waiting: int) -> Object:
    amounts = {resource: used[entry] for resource, entry in quota.entries.items()}
    return _of(quota) | {"namespace": min(quota.namespaces), "used": _figures(amounts), "waiting": {"pods": waiting}}


def _of(quota: Quota) -> Object:
    amounts = {"guaranteed": _figures(quota.guaranteed), "limit": _figures(quota.limit)}
    return {"kind": quota.kind, "name": quota.name, **amounts}


@dataclass(frozen=True)
class QuotaTable:
    quotas: Sequence[Object]

    def as_json(self) -> Object:
        return {"quotas": list(self.quotas)}

    def lines(self) -> Iterator[str]:
        headers = ["QUOTA", "RESOURCE", *map(str.upper, _COLUMNS)]
        yield from text.table(headers, (row for quota in self.quotas for row in _rows(quota)))
        if notes := [note for quota in self.quotas for note in _notes(quota)]:
            yield ""
            yield from (line for note in notes for line in text.wrapped(note))


def _name(quota: Object) -> str:
    return "/".join(filter(None, (quota.get("namespace"), quota["name"])))


def _rows(quota: Object) -> Iterator[list[str]]:
    for resource, field in _FIELDS.items():
        if field in quota["limit"] or (resource != GPUS and quota["kind"] == "GPUQuota"):
            spell = text.memory if resource == MEMORY else text.number
            amounts = (quota.get(column, {}).get(field) for column in _COLUMNS)
            yield [_name(quota), resource, *("" if each is None else spell(each) for each in amounts)]
    if pods := quota.get("waiting", {}).get("pods"):
        yield [_name(quota), "pods", "", "", "", "", str(pods)]


def _notes(quota: Object) -> Iterator[str]:
    name = f"{quota['kind']} {_name(quota)}"
    if "used" not in quota:
        yield f"{name} has not been counted. It needs the controller, with webhook.enabled."
    elif quota.get("dryRun"):
        is_over = any(quota["used"][field] > most for field, most in quota["limit"].items())
        yield f"{name} is a dry run, and holds no pod back." + " Its team is over the limit." * is_over
