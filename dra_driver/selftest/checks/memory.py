"""Shares' memory, by NVML's count and not by the limiter's own."""

from dra_driver.gpu.limiter.check import check_limiter
from dra_driver.model.api.device import PASSED
from dra_driver.model.common.quantity import MIB
from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.outcome import FailedError, require

_TOLERANCE = 0.03
_TENANTS = 4
_MODULE_MIB = 512
_SLACK_MIB = 32


def limiter(run: CheckRun) -> str:
    """As the plugin does on a new node. Later checks' shares are charged the context that this finds."""
    run.need_shares()
    machine = run.machine
    directory = machine.directory / "limiter-check"
    check = check_limiter(machine.root, run.gpu.uuid, directory, must_stop=lambda: run.limit.has_passed)
    if not check or check.result != PASSED:
        raise FailedError(check.message if check else f"it did not end within {run.limit.seconds:.0f} s")
    machine.limiter_checks[run.gpu.product_name] = check
    return f"the CUDA client works without the limiter and with it, and its context takes {check.context_mib}Mi"


class FullShare:
    """A share for a check to fill, whose use is then compared with its limit."""

    def __init__(self, run: CheckRun) -> None:
        run.need_shares()
        self._run = run
        self._idle_mib = run.machine.used_mib(run.gpu)
        self._plugin = run.plugin()
        self.container = self._plugin.share(SHARE_MIB)

    def require_at_limit(self, allocated_mib: int) -> str:
        used_mib = self._run.machine.used_mib(self._run.gpu) - self._idle_mib
        excess = used_mib / SHARE_MIB - 1
        counted_mib = self._plugin.ledger_mib(self.container)
        figures = (
            f"NVML counts {used_mib}Mi for a full share of {SHARE_MIB}Mi ({excess:+.1%}); "
            f"the program allocated {allocated_mib}Mi, and the ledger counts {counted_mib}Mi"
        )
        return require(abs(excess) <= _TOLERANCE, figures, f"more than {_TOLERANCE:.0%} off its limit")


def memory_limit(run: CheckRun) -> str:
    """The limit is the claim's, so the second process gets what the first has left."""
    share = FullShare(run)
    filled = sum(share.container.run_client(mib)["filled_bytes"] for mib in (SHARE_MIB // 4, SHARE_MIB))
    return share.require_at_limit(filled // MIB)


def uncounted_memory(run: CheckRun) -> str:
    """The limiter sees no module's memory, so the plugin must charge it."""
    share = FullShare(run)
    process = share.container.start_cuda()
    process.call("load_large_module", _MODULE_MIB)
    run.need_listed(process.pid)
    figures = share.require_at_limit(process.call("fill", SHARE_MIB))
    return f"beside a module of {_MODULE_MIB}Mi, {figures}"


def full_gpu(run: CheckRun) -> str:
    """All have their contexts before any fills up, and the last must get as much as the first."""
    share_mib = run.need_shares() // _TENANTS
    plugin = run.plugin()
    processes = [plugin.share(share_mib).start_cuda() for _ in range(_TENANTS)]
    promised = [process.call("memory")[0] // MIB for process in processes]
    got = [process.call("fill", share_mib) for process in processes]
    used_mib = run.machine.used_mib(run.gpu)
    figures = (
        f"{_TENANTS} shares of {share_mib}Mi had {promised}Mi free and allocated {got}Mi; NVML counts {used_mib}Mi"
    )
    require(min(got) >= max(*got, *promised) - _SLACK_MIB, figures, "a share got less than it booked")
    return require(used_mib >= (1 - _TOLERANCE) * _TENANTS * share_mib, figures, "the shares were stopped early")


def usable_memory(run: CheckRun) -> str:
    usable_mib = run.need_shares()
    report = run.plugin().whole().run_client(2 * usable_mib)
    context_mib = (report["total_bytes"] - report["free_bytes"]) // MIB
    filled_mib = report["filled_bytes"] // MIB
    figures = (
        f"NVML's total less its reserve of {run.gpu.reserved_bytes // MIB}Mi is {usable_mib}Mi; "
        f"CUDA shows {report['total_bytes'] // MIB}Mi, and gave {filled_mib}Mi beside a context of {context_mib}Mi"
    )
    is_right = abs(usable_mib - context_mib - filled_mib) <= _SLACK_MIB
    return require(is_right, figures, "CUDA cannot have the memory that shares may book")
