"""What the node's shares use, from their ledgers."""

from pathlib import Path

from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.quantity import MIB
from dra_driver.node.store.records import stored_records
from dra_driver.planning.prepare.cdi import cdi_name
from dra_driver.system.clock import SYSTEM_CLOCK


def usage_of_shares(state_directory: Path) -> list[dict[str, object]]:
    if not state_directory.is_dir():
        raise DriverError(f"{state_directory} does not exist; run this on a GPU node, or give --plugins-dir")
    files = LimiterFiles(state_directory)
    now = SYSTEM_CLOCK.monotonic_ns()
    shares = list[dict[str, object]]()
    for record in stored_records(state_directory):
        for uid, use in record.uses(released=False):
            prepared = record.claims[uid]
            if not use.bounds or use.label != prepared.account_of(use):
                continue
            path = files.ledger(cdi_name(uid, use.label))
            busy = ledger.activity(path, now).busy
            unseen = 0 if use.bounds.compute_limit else None  # one that only yields is not always measured
            share: dict[str, object] = {
                "namespace": prepared.namespace,
                "claim": prepared.name,
                "device": use.device,
                "memoryUsedMiB": -(-ledger.memory_used(path) // MIB),
                "memoryLimitMiB": use.bounds.memory_mib,
                "busyPercent": round(100 - 100 * busy.count(0) / len(busy)) if busy else unseen,
                "computeRequest": use.bounds.compute_request,
                "computeLimit": use.bounds.compute_limit,
                "qos": use.bounds.qos,
            }
            shares.append(share)
    return sorted(shares, key=lambda share: (share["namespace"], share["claim"], share["device"]))
