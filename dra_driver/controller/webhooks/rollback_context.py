"""What the webhook must know of the cluster to judge a rollback."""

from dra_driver.controller.cache.cluster import ClusterCache
from dra_driver.controller.cache.demand import DemandCache
from dra_driver.controller.cache.inventory import Inventory
from dra_driver.controller.cache.profiles import ProfileCache
from dra_driver.controller.cache.teams import NOT_READY, TeamCache
from dra_driver.model.api.teams.admission import ADMISSION_GATE
from dra_driver.model.common.errors import DriverError
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.planning.webhooks.rollback_review import StoredState


def stored_state(
    inventory: Inventory, demand: DemandCache, cluster: ClusterCache, teams: TeamCache, profiles: ProfileCache
) -> StoredState:
    """Raises DriverError. An upgrade that reached no node with pods can be rolled back under them."""
    if not (teams.synced and cluster.held.synced.is_set()):
        raise DriverError(NOT_READY)
    devices = inventory.devices()
    # The first release's plugin reports no boot ID.
    earlier = {it.node for it in devices} - {it.node for it in devices if it.boot_id}
    return StoredState(
        holders=len(demand.holders(ignored={pool for node in earlier for pool in pool_names(node, inventory.driver)})),
        pending_claims=demand.pending_for_usable_memory(),
        gated_pods=sum(ADMISSION_GATE in each.pod.gates for each in cluster.held.objects),
        cordoned_gpus=sum(bool(each.spec.why_cordoned) for each in devices),
        quotas=len(teams.gpu_quotas.objects),
        pools=inventory.pools.objects,
        profiles=profiles.stored,
    )
