"""What the driver and the limiter take for granted of CUDA and NVML."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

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
_LONGEST_RECORD = 8192


def per_thread_streams(run: CheckRun) -> str:
    run.need_whole_gpu()
    process = run.plugin().whole().start_cuda()
    is_seen = process.call("legacy_stream_sees_per_thread_work", round(0.2 * process.call("steps_per_second")))
    figures = f"while a per-thread stream has work, the legacy stream is {'not ready' if is_seen else 'ready'}"
    return require(is_seen, figures, "the limiter would not measure such work")


def _reserved(run: CheckRun, question: str, owner: str) -> str:
    run.need_shares()
    said_mib, taken_mib = run.plugin().whole().start_cuda().call(question, _ALLOCATION_MIB)
    figures = f"{owner} {_ALLOCATION_MIB}Mi reserves {said_mib}Mi by CUDA's word, and takes {taken_mib}Mi of the GPU"
    is_right = said_mib >= _ALLOCATION_MIB and abs(taken_mib - said_mib) <= _SLACK_MIB
    return require(is_right, figures, "the limiter would charge the wrong amount")


def pool_memory(run: CheckRun) -> str:
    return _reserved(run, "pool_memory", "a pool that holds")


def graph_memory(run: CheckRun) -> str:
    return _reserved(run, "graph_memory", "the upload of a graph that allocates")


def process_list(run: CheckRun) -> str:
    """The plugin puts memory down to pods by it."""
    run.need_shares()
    report = run.plugin().whole().run_client(SHARE_MIB // 4)
    held_mib = (report["total_bytes"] - report["free_bytes"] + report["filled_bytes"]) // MIB
    listed_mib = run.need_to_see(report["pid"])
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
    run.need_to_see(process.pid)
    own = run.machine.root.local("dev/kmsg")
    try:
        log = os.open(own if own.exists() else "/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise SkippedError(f"cannot read the kernel's log: {error.strerror}") from None
    run.callback(os.close, log)
    os.lseek(log, 0, os.SEEK_END)
    subscription = _subscribe(run)
    process.send("fault")
    try:
        event = SerialExecutor(_EVENT_SECONDS).run(subscription.next)
    except StuckError:
        raise FailedError(f"NVML sent no event within {_EVENT_SECONDS} s of a kernel's bad address") from None
    subscription.close()
    time.sleep(_LOG_SECONDS)
    lines = [line for line in _records(log) if "NVRM: Xid" in line]
    is_named = any(f"pid={process.pid}," in line for line in lines)
    figures = f"NVML sent XID {event.xid} for a kernel's bad address, and the kernel's log has {lines}"
    return require(is_named, figures, f"the log does not name process {process.pid} within {_LOG_SECONDS} s")


def _records(log: int) -> Iterator[str]:
    with suppress(BlockingIOError):
        while record := os.read(log, _LONGEST_RECORD):
            yield record.decode(errors="replace").strip()


def out_of_reach(_run: CheckRun, reason: str) -> str:
    raise SkippedError(reason)
