"""What the driver and the limiter take for granted of CUDA and NVML."""

from functools import partial

from dra_driver.gpu.nvml_events import Subscription
from dra_driver.model.errors import DriverError
from dra_driver.model.quantity import MIB
from dra_driver.selftest.outcome import SkippedError, require
from dra_driver.selftest.trial import SHARE_MIB, Trial

_ALLOCATION_MIB = 500
_SLACK_MIB = 34


def per_thread_streams(trial: Trial) -> str:
    trial.need_whole_gpu()
    process = trial.plugin().whole().start_cuda()
    is_seen = process.call("legacy_stream_sees_per_thread_work", round(0.2 * process.call("steps_per_second")))
    figures = f"while a per-thread stream has work, the legacy stream is {'not ready' if is_seen else 'ready'}"
    return require(is_seen, figures, "the limiter would not measure such work")


def _reserved(trial: Trial, question: str, owner: str) -> str:
    trial.need_shares()
    said_mib, taken_mib = trial.plugin().whole().start_cuda().call(question, _ALLOCATION_MIB)
    figures = f"{owner} {_ALLOCATION_MIB}Mi reserves {said_mib}Mi by CUDA's word, and takes {taken_mib}Mi of the GPU"
    is_right = said_mib >= _ALLOCATION_MIB and abs(taken_mib - said_mib) <= _SLACK_MIB
    return require(is_right, figures, "the limiter would charge the wrong amount")


def pool_memory(trial: Trial) -> str:
    return _reserved(trial, "pool_memory", "a pool that holds")


def graph_memory(trial: Trial) -> str:
    return _reserved(trial, "graph_memory", "the upload of a graph that allocates")


def process_list(trial: Trial) -> str:
    """The plugin puts memory down to pods by it."""
    trial.need_shares()
    report = trial.plugin().whole().run_client(SHARE_MIB // 4)
    held_mib = (report["total_bytes"] - report["free_bytes"] + report["filled_bytes"]) // MIB
    listed = {each.pid: (each.memory_bytes or 0) // MIB for each in trial.machine.sample(trial.gpu).processes or ()}
    figures = f"process {report['pid']} holds {held_mib}Mi, and NVML lists these processes and MiB: {listed}"
    trial.need_to_see(report["pid"])
    return require(abs(listed.get(report["pid"], 0) - held_mib) <= _SLACK_MIB, figures, "NVML's list is wrong")


def events(trial: Trial) -> str:
    gpus = trial.machine.gpus
    try:
        subscription = gpus.ask(trial.gpu.uuid, partial(Subscription, gpus.nvml, trial.gpu))
    except DriverError as error:
        if "Not Supported" in str(error):
            raise SkippedError("NVML has no events for this GPU, so the plugin hears of no XID") from None
        raise
    subscription.close()
    return "NVML takes a subscription to the GPU's XID and ECC events"


def out_of_reach(_trial: Trial, reason: str) -> str:
    raise SkippedError(reason)
