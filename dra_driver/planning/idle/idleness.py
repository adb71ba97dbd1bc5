"""When a tenant last used its device. Use that cannot be told counts as use. Times are of the monotonic clock."""

from dra_driver.model.api.usage import GpuActivity, Sample
from dra_driver.model.state.tenant import ProcessState, ShareReport
from dra_driver.planning.metrics.attribution import DeviceTenant

NANOSECONDS = 1_000_000_000


def last_use(tenant: DeviceTenant, sample: Sample, activity: GpuActivity, report: ShareReport | None) -> float | None:
    """In seconds, 0 if none is on record, and None if it is unknown. Only a share with the limiter has a report."""
    if report and report.waiting_since:
        return activity.read_at
    called_at = report.called_at / NANOSECONDS if report else 0
    # NVML also lists a process that the limiter does not see.
    is_listed = any(each.pod_uid in tenant.pods.values() for each in sample.processes or ())
    if report and called_at and not report.resident and not is_listed and sample.processes is not None:
        return max([called_at, *(activity.by_pod.get(each, 0) for each in tenant.pods.values())])
    worked_at = _on_partition(tenant, sample, activity) if tenant.use.ref.slot else _on_gpu(tenant, activity, report)
    return None if worked_at is None else max(worked_at, called_at)


def _on_partition(tenant: DeviceTenant, sample: Sample, activity: GpuActivity) -> float | None:
    """The work of a partition's other tenants counts too."""
    if tenant.instance_id is not None and tenant.instance_id in activity.by_instance:
        return activity.by_instance[tenant.instance_id]
    if sample.processes is None or tenant.instance_id is None:
        return None
    is_listed = any(each.instance_id in (None, tenant.instance_id) for each in sample.processes)
    return None if is_listed else max(activity.listed_at.get(each, 0) for each in (None, tenant.instance_id))


def _on_gpu(tenant: DeviceTenant, activity: GpuActivity, report: ShareReport | None) -> float | None:
    if activity.unknown_at == activity.read_at:
        return None
    whose: list[str | None] = [*activity.by_pod]
    # An MPS server runs the work of its clients, and may be in any pod.
    if tenant.use.is_share and tenant.pods and not tenant.use.daemon:
        # NVML cannot tell whose a process was that has ended since. The limiter can.
        sees_all = report and report.called_at and not report.has(ProcessState.SILENT)
        whose = [*tenant.pods.values(), *([] if sees_all else [None])]
    return max([activity.unknown_at or 0, *(activity.by_pod.get(each, 0) for each in whose)])
