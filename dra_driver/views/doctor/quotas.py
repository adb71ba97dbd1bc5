"""The check of the ResourceQuotas that a cluster has from its device plugin."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dra_driver.model.common.errors import some
from dra_driver.model.common.names import EXTENDED_RESOURCE, GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.quota import Limit, Quotas, limits_of
from dra_driver.views.doctor.findings import Finding

_RESOURCE = f"requests.{EXTENDED_RESOURCE}"


def of_quotas(quotas: Sequence[Object]) -> Iterator[Finding]:
    """A namespace with a quota on one of the chart's classes has been seen to."""
    limits = defaultdict[str, tuple[Limit, ...]](tuple)
    for quota in quotas:
        limits[quota["metadata"]["namespace"]] += limits_of(quota)
    namespaces = [
        namespace
        for namespace, found in sorted(limits.items())
        if any(each.resource == _RESOURCE for each in found)
        and not any(map(Quotas(found).counts_class, (GPU_CLASS, SHARE_CLASS, MIG_CLASS)))
    ]
    if namespaces:
        where = some(namespaces, 8)
        message = f"a quota on {_RESOURCE} cannot count shares or partitions, in {where}"
        remedy = "The webhook refuses them there until their DeviceClass has a quota too (docs/tasks/quota.md)."
        yield Finding("warn", "Quotas", message, remedy)
