"""A node's claims as its meter needs them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from dra_driver.model.api.billing.report import Account
from dra_driver.model.api.device import DeviceStatus, Tenancy
from dra_driver.planning.billing.meter import BilledClaim
from dra_driver.planning.metrics.cost import Charge

ChargedTenancy = tuple[DeviceStatus, Tenancy, Charge]
ClaimAccounts = Mapping[tuple[str, str], Sequence[Account]]
"""By the namespace and name of a claim, one for each of its pods."""


def billed_claims(tenancies: Iterable[ChargedTenancy], accounts: ClaimAccounts) -> dict[str, BilledClaim]:
    """By UID."""
    charges = defaultdict[tuple[str, str, str], dict[tuple[str, str], Charge]](dict)
    for gpu, tenant, charge in tenancies:
        charges[tenant.claim_uid, tenant.namespace, tenant.claim][gpu.pool or "", tenant.device] = charge
    return {
        uid: BilledClaim(namespace, name, own, accounts.get((namespace, name), ()))
        for (uid, namespace, name), own in charges.items()
    }
