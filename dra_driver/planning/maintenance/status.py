"""What a pool's status and the metrics say of its maintenance."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from dra_driver.model.api.maintenance.device_spec import FAILING, REMEDIATION, UPDATE
from dra_driver.model.api.pool import NodeReport, valid_pools
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.planning.maintenance.remediation import is_left_alone, needs_repair
from dra_driver.planning.maintenance.state import GpuDevice
from dra_driver.planning.maintenance.updates import governed_by
from dra_driver.planning.maintenance.windows import windows_at
from dra_driver.planning.metrics.node_metrics import Point

MAINTENANCE_METRICS = {
    "gpu_dra_pool_remediation_gpus": "The pool's faulty GPUs: under_repair, waiting for their turn, or failing.",
    "gpu_dra_pool_outdated_gpus": "The GPUs that have yet to take a change of a pool with an updateStrategy.",
    "gpu_dra_maintenance_evictions_total": "The pods that this replica has evicted, or would have in a dry run.",
}
_MOST_NAMED = 20


def maintenance_status(
    stored: Object, gpus: Sequence[GpuDevice], reports: Mapping[str, NodeReport], now: datetime
) -> Object:
    """For a merge patch. Each part is None unless the pool has its setting."""
    status: Object = dict.fromkeys(("update", "remediation", "maintenanceWindow"))
    has_settings = stored["spec"].keys() & {"updateStrategy", "remediation", "maintenanceWindows"}
    for pool in valid_pools([stored] if has_settings else []):
        if pool.spec.update_strategy:
            governed = governed_by(pool, gpus, reports)
            cordoned = sorted(str(gpu) for gpu, _ in governed if UPDATE in gpu.spec.cordons)
            updated = sum(is_outdated is False for _, is_outdated in governed)
            status["update"] = {"gpus": len(governed), "updated": updated, "cordoned": cordoned[:_MOST_NAMED]}
        if pool.spec.remediation:
            own = [each for each in gpus if each.pool == pool.metadata.name]
            sick = (each for each in own if needs_repair(each) and not is_left_alone(each))
            status["remediation"] = {
                "underRepair": sum(REMEDIATION in each.spec.cordons for each in own),
                "waiting": sum(REMEDIATION not in each.spec.cordons for each in sick),
                "failing": sum(FAILING in each.spec.cordons for each in own),
            }
        if pool.spec.maintenance_windows:
            is_open, opens, trouble = windows_at(pool.spec.maintenance_windows, now)
            status["maintenanceWindow"] = {"open": is_open, "next": opens and timestamp(opens), "message": trouble}
    return status


def maintenance_points(pool: str, status: Object) -> Iterator[Point]:
    if update := status["update"]:
        yield "gpu_dra_pool_outdated_gpus", {"pool": pool}, update["gpus"] - update["updated"]
    if counts := status["remediation"]:
        for state, key in {"under_repair": "underRepair", "waiting": "waiting", "failing": "failing"}.items():
            yield "gpu_dra_pool_remediation_gpus", {"pool": pool, "state": state}, counts[key]
