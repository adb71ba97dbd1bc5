"""Shares under MPS, which changes no setting of a GPU."""

from dra_driver.model.common.quantity import MIB
from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.container import Container
from dra_driver.selftest.outcome import require
from dra_driver.selftest.scheduling import gpu_config

_LARGEST_CONTEXT_MIB = 1024


def _held_to(run: CheckRun, container: Container, percent_of_threads: int) -> str:
    process = container.start_cuda()
    filled_mib = process.call("fill", 2 * SHARE_MIB)
    total_mib = process.call("memory")[1] // MIB
    figures = f"a share of {SHARE_MIB}Mi sees {total_mib}Mi and allocated {filled_mib}Mi"
    require(SHARE_MIB - _LARGEST_CONTEXT_MIB <= filled_mib <= SHARE_MIB, figures, "its memory limit does not hold")
    listed_mib = run.listed_mib(process.pid)
    if listed_mib is not None:
        figures += f", and NVML lists {listed_mib}Mi for its process"
        require(listed_mib >= filled_mib, figures, "the plugin would not see an overrun")
    if run.machine.is_simulated:
        return f"{figures}; the simulator has no MPS server, so its threads were not counted"
    got = process.call("multiprocessors")
    whole = run.plugin().whole().start_cuda().call("multiprocessors")
    figures += f"; it has {got} of {whole} multiprocessors"
    return require(abs(got - whole * percent_of_threads / 100) <= 2, figures, f"it should have {percent_of_threads}%")


def pool_daemon(run: CheckRun) -> str:
    run.need_shares()
    plugin = run.plugin(share={"strategy": "MPS"})
    plugin.start_mps_supervisor()
    return _held_to(run, plugin.share(SHARE_MIB, 50), 50)


def own_daemon(run: CheckRun) -> str:
    """By default it takes turns with its neighbours, and so has all of the threads."""
    run.need_shares()
    plugin = run.plugin()
    plugin.start_mps_supervisor()
    return _held_to(run, plugin.share(SHARE_MIB, 25, config=gpu_config("MPS")), 100)
