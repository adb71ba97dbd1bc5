"""What a node found when it checked the limiter."""

from collections.abc import Iterator, Sequence

from dra_driver.model.api.device import FAILED, PASSED, DeviceStatus
from dra_driver.views.doctor.findings import Finding


def of_checks(gpus: Sequence[DeviceStatus]) -> Iterator[Finding]:
    for gpu in gpus:
        check = gpu.limiter_check
        if check and check.result == FAILED:
            message = (
                f"{gpu.model} takes no new enforced shares: with NVIDIA's driver {gpu.host.driver_version}, a CUDA "
                f"program works without the limiter and fails with it ({check.message})"
            )
            remedy = (
                "Run dra-driver selftest on the node. Until it passes, use whole GPUs or a pool's share.enforce: []."
            )
            yield Finding("fail", "Limiter", message, remedy)
        elif check and check.result == PASSED:
            where = f" on {check.profile}" if check.profile else ""
            cost = f", and a context takes {check.context_mib}Mi{where}" if check.context_mib else ""
            yield Finding("ok", "Limiter", f"it works on {gpu.model}{cost}")
        elif check and "Share" in gpu.offers:
            cause, _, remedy = (check.message or "").partition("; ")
            remedy = remedy[:1].upper() + remedy[1:] or "The plugin tries again by itself"
            yield Finding("warn", "Limiter", f"the check has not run on {gpu.model}: {cause}", f"{remedy}.")
