"""Shares under MPS, which changes no setting of a GPU."""

from dra_driver.model.quantity import MIB
from dra_driver.selftest.container import Container
from dra_driver.selftest.outcome import require
from dra_driver.selftest.scheduling import gpu_config
from dra_driver.selftest.trial import SHARE_MIB, Trial

_LARGEST_CONTEXT_MIB = 1024


def _held_to(trial: Trial, container: Container, percent: int) -> str:
    process = container.start_cuda()
    filled_mib = process.call("fill", 2 * SHARE_MIB)
    total_mib = process.call("memory")[1] // MIB
    figures = f"a share of {SHARE_MIB}Mi and {percent}% sees {total_mib}Mi and allocated {filled_mib}Mi"
    require(SHARE_MIB - _LARGEST_CONTEXT_MIB <= filled_mib <= SHARE_MIB, figures, "its memory limit does not hold")
    if trial.machine.is_simulated:
        return f"{figures}; the simulator has no MPS server, so its threads were not counted"
    got = process.call("multiprocessors")
    whole = trial.plugin().whole().start_cuda().call("multiprocessors")
    figures += f", and has {got} of {whole} multiprocessors"
    return require(abs(got - whole * percent / 100) <= 2, figures, "it does not have its part of the threads")


def pool_daemon(trial: Trial) -> str:
    trial.need_shares()
    plugin = trial.plugin(share={"strategy": "MPS"})
    plugin.start_mps_supervisor()
    return _held_to(trial, plugin.share(SHARE_MIB, 50), 50)


def own_daemon(trial: Trial) -> str:
    trial.need_shares()
    plugin = trial.plugin()
    plugin.start_mps_supervisor()
    return _held_to(trial, plugin.share(SHARE_MIB, 25, config=gpu_config("MPS")), 25)
