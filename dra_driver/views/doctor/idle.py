"""Whether the pools' idle rules can do what they say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dra_driver.model.api.device import FAILED, PASSED, DeviceStatus
from dra_driver.model.api.usage import LOST
from dra_driver.model.common.errors import some
from dra_driver.views.doctor.findings import ClusterState, Finding
from dra_driver.views.fleet import fleet_of
from dra_driver.views.text import capitalised

_TOPIC = "Idle"


def of_serving_node(state: ClusterState, gpus: Sequence[DeviceStatus]) -> Iterator[Finding]:
    for gpu in gpus:
        check = gpu.suspend_check
        if check and check.result == PASSED:
            yield Finding("ok", _TOPIC, f"a process was suspended and resumed on {gpu.model}, with its data intact")
        elif check and check.result == FAILED:
            message = f"nothing is suspended on {gpu.model}, since a test process failed: {check.message}"
            yield Finding(
                "warn", _TOPIC, message, "Run dra-driver selftest on the node. The plugin tries again by itself."
            )
        elif check:
            yield _with_cause(f"nothing is suspended on {gpu.model} until it has been checked", check.message or "")
    rules = ((pool["metadata"]["name"], rule) for pool in state.pools for rule in pool["spec"].get("idle", ()))
    evicting = {name for name, rule in rules if "evictAfter" in rule}
    claims = defaultdict(list)
    for each in fleet_of(gpus, (), state.usage) if state.usage else ():
        check = each.status.suspend_check
        for tenant in each.status.tenants:
            used = each.usage_of(tenant)
            name = f"{tenant.namespace}/{tenant.claim}"
            if used.suspension and used.suspension.state == LOST:
                yield Finding("fail", _TOPIC, f"CUDA could not suspend or resume a process of {name}", "Restart it.")
            elif used.suspension and used.suspension.obstacle and check and check.result == PASSED:
                claims[used.suspension.obstacle].append(name)
            if each.status.pool in evicting and used.idle_seconds is None and tenant.key in each.usage.tenants:
                message = f"NVML does not tell whether {name} is idle, so evictAfter leaves it alone"
                yield Finding("warn", _TOPIC, message, "On a MIG partition, that needs a Hopper GPU or later.")
    for obstacle, names in claims.items():
        yield _with_cause(f"cannot suspend {some(sorted(set(names)), 3)}", obstacle)


def _with_cause(what: str, reason: str) -> Finding:
    cause, _, remedy = reason.partition("; ")
    return Finding("warn", _TOPIC, f"{what}: {cause}", f"{capitalised(remedy)}." if remedy else "")
