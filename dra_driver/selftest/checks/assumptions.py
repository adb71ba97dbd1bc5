"""What the driver and the limiter take for granted of CUDA and NVML."""

import os
import time
from functools import partial

from dra_driver.gpu import kernel_log
from dra_driver.gpu.nvml.events import Subscription
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.quantity import MIB
from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.outcome import FailedError, SkippedError, require
from dra_driver.system.concurrency.serial_executor import SerialExecutor, StuckError

_ALLOCATION_MIB = 500
_SLACK_MIB = 34
_EVENT_SECONDS = 10
_LOG_SECONDS = 0.5


def per_thread_streams(run: CheckRun) -> str:
    run.need_whole_gpu()
    process = run.plugin().whole().start_cuda()
    is_seen = process.call("legacy_stream_sees_per_thread_work", round(0.2 * process.call("steps_per_second")))
    figures = f"while a per-thread stream has work, the legacy stream is {'not ready' if is_seen else 'ready'}"
    return require(is_seen, figures, "the limiter would not measure such work")


def _reserved(run: CheckRun, function: str, owner: str) -> str:
    run.need_shares()
    said_mib, taken_mib = run.plugin().whole().start_cuda().call(function, _ALLOCATION_MIB)
    figures = f"{owner} {_ALLOCATION_MIB}Mi reserves {said_mib}Mi by CUDA's word, and takes {taken_mib}Mi of the GPU"
    is_right = said_mib >= _ALLOCATION_MIB and abs(taken_mib - said_mib) <= _SLACK_MIB
    return require(is_right, figures, "the limiter would charge the wrong amount")


def pool_memory(run: CheckRun) -> str:
    return _reserved(run, "pool_memory", "a pool that holds")


def graph_memory(run: CheckRun) -> str:
    return _reserved(run, "graph_memory", "the upload of a graph that allocates")


def process_list(run: CheckRun) -> str:
    """The plugin attributes memory to pods by NVML's list of processes."""
    run.need_shares()
    report = run.plugin().whole().run_client(SHARE_MIB // 4)
    held_mib = (report["total_bytes"] - report["free_bytes"] + report["filled_bytes"]) // MIB
    listed_mib = run.need_listed(report["pid"])
    figures = f"NVML lists {listed_mib}Mi for a process that holds {held_mib}Mi"
    return require(abs(listed_mib - held_mib) <= _SLACK_MIB, figures, "its list of processes is wrong")


def _subscribe(run: CheckRun) -> Subscription:
    gpus = run.machine.gpus
    try:
        return gpus.ask(run.gpu.uuid, partial(Subscription, gpus.nvml, run.gpu))
    except DriverError as error:
        if "Not Supported" in str(error):
            raise SkippedError("NVML has no events for this GPU, so the plugin hears of no XID") from None
        raise


def events(run: CheckRun) -> str:
    _subscribe(run).close()
    return "NVML takes a subscription to the GPU's XID and ECC events"


def xid(run: CheckRun) -> str:
    """It harms no other process, but whatever watches the node will report it."""
    run.need_whole_gpu()
    if run.machine.is_simulated:
        raise SkippedError("the simulator's kernels raise no XID")
    process = run.plugin().whole().start_cuda()
    process.call("memory")
    run.need_listed(process.pid)
    try:
        log = kernel_log.open_log(run.machine.root)
    except OSError as error:
        raise SkippedError(f"cannot read the kernel's log: {error.strerror}") from None
    run.callback(os.close, log)
    subscription = _subscribe(run)
    process.send("fault")
    try:
        event = SerialExecutor(_EVENT_SECONDS).run(subscription.next)
    except StuckError:
        raise FailedError(f"NVML sent no event within {_EVENT_SECONDS} s of a kernel's bad address") from None
    subscription.close()
    time.sleep(_LOG_SECONDS)
    lines = [line.strip() for line in kernel_log.new_records(log) if "NVRM: Xid" in line]
    is_named = any(f"pid={process.pid}," in line for line in lines)
    figures = f"NVML sent XID {event.xid} for a kernel's bad address, and the kernel's log has {lines}"
    return require(is_named, figures, f"the log does not name process {process.pid} within {_LOG_SECONDS} s")


def skip(_run: CheckRun, reason: str) -> str:
    raise SkippedError(reason)
