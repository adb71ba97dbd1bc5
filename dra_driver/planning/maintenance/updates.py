"""Taking a pool's change to its busy GPUs, a few at a time. The node changes a GPU by itself once that is idle."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dra_driver.model.api.maintenance.device_spec import UPDATE, Cordon
from dra_driver.model.api.maintenance.settings import UpdateStrategy, most_unavailable
from dra_driver.model.api.pool import GpuPool, NodeReport
from dra_driver.model.common.errors import DriverError, one_line, some
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.plan import UPDATE_EVICTION, MaintenancePlan, Purpose, drain
from dra_driver.planning.maintenance.state import GpuDevice, MaintenanceState
from dra_driver.planning.scheduling.eviction.obstacles import EvictionRules


class GovernedGpu(NamedTuple):
    gpu: GpuDevice
    is_outdated: bool | None
    """None until its node has seen the pool as it is now."""


def governed_by(pool: GpuPool, gpus: Iterable[GpuDevice], reports: Mapping[str, NodeReport]) -> list[GovernedGpu]:
    """By the nodes' reports, since a GPUDevice names its earlier pool for as long as it has that one's offers."""
    name = pool.metadata.name
    found = []
    for gpu in gpus:
        if not (node := reports.get(gpu.node)):
            # Its plugin is down, and the GPU keeps its turn.
            found += [GovernedGpu(gpu, None)] * (gpu.pool == name and UPDATE in gpu.spec.cordons)
        elif gpu.name in node.gpus and node.gpus[gpu.name].pools[:1] == (name,):
            is_seen = node.generations.get(name) == pool.metadata.generation
            found.append(GovernedGpu(gpu, node.gpus[gpu.name].waits if is_seen else None))
    return found


def plan_updates(state: MaintenanceState, plan: MaintenancePlan) -> None:
    kept = set[str]()
    for name, pool in state.pools.items():
        strategy = pool.spec.update_strategy
        if strategy and strategy.type != "WhenIdle":
            governed = governed_by(pool, state.gpus, state.reports)
            kept |= {each.object_name for each in _update(state, plan, name, strategy, governed)}
    for gpu in (each for each in state.gpus if UPDATE in each.spec.cordons and each.object_name not in kept):
        plan.set_cordon(gpu, UPDATE, None)


def _update(
    state: MaintenanceState, plan: MaintenancePlan, pool: str, strategy: UpdateStrategy, governed: Sequence[GovernedGpu]
) -> list[GpuDevice]:
    """Gives the GPUs that keep their cordons."""
    drains = strategy.type == "Drain"
    is_open = not drains or pool in state.open_pools
    purpose = Purpose(UPDATE_EVICTION, f"GPUPool {pool} has changed, and drains its GPUs", pool, strategy.dry_run)
    kept = []
    for gpu, is_outdated in governed if not strategy.dry_run else ():
        cordon = gpu.spec.cordons.get(UPDATE)
        if not cordon or is_outdated is False:
            continue
        pods = state.holders.pods_on(gpu.node, gpu.name)
        # A GPU that cannot be emptied before the next window takes pods again.
        if not is_open and not all(each.is_terminating for each in pods):
            continue
        kept.append(gpu)
        message = "waits for its pods to end"
        if drains and is_outdated:
            pinned = None if strategy.force else _why_pinned(state, pods)
            message = pinned or drain(state, plan, gpu, cordon, pods, purpose)
        plan.set_cordon(gpu, UPDATE, cordon.model_copy(update={"message": message}))
    # One whose cordon has just been lifted is unavailable until its node offers it again.
    unavailable = sum(UPDATE in it.spec.cordons or (it.is_withdrawn and not it.spec.cordons) for it, _ in governed)
    room = max(0, most_unavailable(strategy.max_unavailable, len(governed)) - unavailable) if is_open else 0
    due = (gpu for gpu, is_outdated in governed if is_outdated and gpu.tenant_count and not gpu.spec.cordons)
    for gpu in sorted(due, key=lambda each: (each.tenant_count, each.node, each.name))[:room]:
        if not strategy.dry_run:
            since = state.now.replace(microsecond=0)
            plan.set_cordon(gpu, UPDATE, Cordon(reason=f"GPUPool {pool} has changed", since=since))
        elif drains:
            pods = state.holders.pods_on(gpu.node, gpu.name)
            plan.evict(pods if strategy.force or not _why_pinned(state, pods) else (), purpose)
    return kept


def _why_pinned(state: MaintenanceState, pods: Sequence[Pod]) -> str | None:
    """While one pod would lose something, the GPU cannot change, and so none is evicted."""
    try:
        whole = [pod for pod in map(state.lookups.whole_pod, pods) if pod and not pod.is_terminating]
        rules = EvictionRules(state.lookups.recreators(whole))
    except DriverError as error:
        return one_line(f"the controller cannot tell whether its pods may be evicted: {error}")
    # Its replacement waits until such a claim has left the GPU.
    unshared = [pod._replace(claims=()) for pod in whole]
    obstacles = [each.described() for each in rules.obstacles(unshared)]
    return one_line(f"waits for {some(obstacles, 3)}; or set updateStrategy.force") if obstacles else None
