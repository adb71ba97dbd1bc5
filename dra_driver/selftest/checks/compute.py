"""How GPU time is divided, by the kernels that each tenant gets done."""

import time
from collections.abc import Sequence
from typing import Any

from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.container import Container
from dra_driver.selftest.outcome import require
from dra_driver.selftest.scheduling import gpu_config

_BOOKINGS = (25, 75)
_KERNEL_SECONDS = (0.005, 0.0005)
_POINTS = 5
_SETTLING_SECONDS = 2.0
_MEASURED_SECONDS = 4.0
_TENANT_MIB = SHARE_MIB // 2
_USUAL_TURN_SECONDS = (0.0005, 0.005)


def steps_per_second(run: CheckRun) -> float:
    """The speed of the spinning kernel when it has the GPU to itself."""
    with run.plugin() as plugin:
        return float(plugin.whole().start_cuda().call("steps_per_second"))


def _percentages(containers: Sequence[Container], rate: float, settling: float, seconds: float) -> list[float]:
    processes = [container.start_cuda() for container in containers]
    for process in processes:
        process.call("memory")
    start = time.monotonic() + settling
    for process, length in zip(processes, _KERNEL_SECONDS, strict=True):
        process.send("keep_busy", round(rate * length), length, start, start + seconds)
    return [100 * each.receive() * length / seconds for each, length in zip(processes, _KERNEL_SECONDS, strict=True)]


def division(run: CheckRun, *, with_mps: bool = False, **pool: Any) -> str:
    """`with_mps` gives the smaller tenant an MPS daemon of its own, which must gain it nothing."""
    run.need_shares()
    rate = steps_per_second(run)
    config = gpu_config("MPS") if with_mps else None
    findings = []
    for _ in range(2):  # a busy host can spoil one measurement
        with run.plugin(**pool) as plugin:
            if config:
                plugin.start_mps_supervisor()
            tenants = [plugin.share(_TENANT_MIB, _BOOKINGS[0], config=config), plugin.share(_TENANT_MIB, _BOOKINGS[1])]
            got = _percentages(tenants, rate, _SETTLING_SECONDS, _MEASURED_SECONDS)
        findings.append(f"{got[0]:.1f}% and {got[1]:.1f}%")
        is_fair = all(abs(part - booked) <= _POINTS for part, booked in zip(got, _BOOKINGS, strict=True))
        if is_fair:
            break
    figures = f"tenants that booked {_BOOKINGS[0]}% and {_BOOKINGS[1]}% got {', and then '.join(findings)}"
    return require(is_fair, figures, f"more than {_POINTS} points off a booking")


def turn_seconds(busy: Container, waiting: Container, rate: float) -> float:
    """A tiny kernel waits for about one turn of a busy neighbour."""
    processes = [busy.start_cuda(), waiting.start_cuda()]
    for process in processes:
        process.call("memory")
    start = time.monotonic() + 0.1
    processes[0].send("keep_busy", round(rate * 0.05), 0.05, start, start + 0.5)
    wait = float(processes[1].call("usual_wait", start, start + 0.5))
    processes[0].receive()
    return wait


def equal_turns(run: CheckRun) -> str:
    """The plugin takes this for granted when it tells a tenant's work from its waiting."""
    run.need_shares()
    rate = steps_per_second(run)
    plugin = run.plugin(share={"enforce": []})
    containers = [plugin.share(_TENANT_MIB) for _ in range(2)]
    got = _percentages(containers, rate, settling=0.2, seconds=1)
    turn = turn_seconds(containers[0], containers[1], rate)
    figures = (
        f"with no limiter, long and short kernels got {got[0]:.1f}% and {got[1]:.1f}%; a wait is {1000 * turn:.1f} ms"
    )
    require(abs(got[0] - got[1]) <= 2 * _POINTS, figures, "busy contexts do not get equal turns")
    return require(_USUAL_TURN_SECONDS[0] <= turn <= _USUAL_TURN_SECONDS[1], figures, "a turn is not about 2 ms")
