"""The check of the ResourceQuotas and LimitRanges that a cluster has from its device plugin."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.errors import some
from dra_driver.model.common.names import GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.quota import Limit, Quotas, limits_of
from dra_driver.planning.translation.limit_ranges import bounds_of
from dra_driver.views.doctor.findings import Finding


def of_quotas(quotas: Sequence[Object], settings: TranslationSettings) -> Iterator[Finding]:
    """A namespace with a quota on one of the chart's classes has been seen to."""
    limits = defaultdict[str, tuple[Limit, ...]](tuple)
    for quota in quotas:
        limits[quota["metadata"]["namespace"]] += limits_of(quota, settings.resource_names)
    namespaces = defaultdict[str, list[str]](list)
    for namespace, found in sorted(limits.items()):
        old = [it.resource for it in found if "deviceclass.resource." not in it.resource and not it.is_counted]
        if old and not any(map(Quotas(found).counts_class, (GPU_CLASS, SHARE_CLASS, MIG_CLASS))):
            namespaces[old[0]].append(namespace)
    for resource, where in namespaces.items():
        message = f"a quota on {resource} cannot count claims, in {some(where, 8)}"
        remedy = (
            "The webhook refuses them there until their DeviceClass has a quota too (docs/tasks/resource-quotas.md)."
        )
        yield Finding("warn", "Quotas", message, remedy)


def of_limit_ranges(limit_ranges: Sequence[Object], settings: TranslationSettings) -> Iterator[Finding]:
    for limit_range in limit_ranges:
        for bound in (each for each in bounds_of(limit_range, settings.is_of_gpus) if each.refusing_zero):
            name = f"{limit_range['metadata']['namespace']}/{bound.limit_range}"
            message = (
                f"LimitRange {name} refuses every translated pod, by its {bound.refusing_zero} for {bound.resource}"
            )
            yield Finding("warn", "Quotas", message, "Remove that entry. The webhook keeps a max and a default.")
