"""Claims for which the plugin changes a setting of the GPU, and must restore it. They need --disruptive."""

from dra_driver.gpu.smi import NvidiaSmi
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import ComputeMode, GpuState, TimeSlice, names_a_partition
from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.checks.compute import steps_per_second, turn_seconds
from dra_driver.selftest.outcome import SkippedError, require
from dra_driver.selftest.plugin import Plugin
from dra_driver.selftest.scheduling import gpu_config


def _require_restored(run: CheckRun, before: GpuState) -> None:
    settings = [(it.mig_enabled, it.mig_pending, it.compute_mode, it.instances) for it in (before, run.state)]
    figures = f"MIG mode, its pending value, compute mode and instances were {settings[0]}, and are {settings[1]}"
    require(settings[0] == settings[1], figures, "the GPU was not restored")


def _smallest_partitions(run: CheckRun, plugin: Plugin, count: int) -> list[str]:
    gpu = run.gpu
    plain = (profile for profile in gpu.profiles if profile.name.replace(".", "").isalnum())
    smallest = min(plain, key=lambda profile: profile.resources.memory_mib, default=None)
    names = [gpu.slot_name(slot) for slot in smallest.slots] if smallest else []
    taken = {gpu.slot_name(instance.slot) for instance in run.state.instances}
    names = [name for name in names if name in plugin.devices and name not in taken]
    if len(names) < count:
        can_make = any(map(names_a_partition, plugin.devices)) or gpu.switches_mig_mode_live
        reason = "has no room for new partitions" if can_make else "has no MIG mode, or needs a reset to enter it"
        raise SkippedError(f"the GPU {reason}")
    return names[:count]


def mig(run: CheckRun) -> str:
    """NVML stays open meanwhile, as it does in the plugin."""
    before = run.state
    with run.plugin(may_change=True, modes=["Whole", "MIG"]) as plugin:
        names = _smallest_partitions(run, plugin, 2)
        reports = [plugin.prepare([name]).run_client() for name in names]
        listed = [run.listed_mib(report["pid"]) for report in reports]
    sizes = [report["total_bytes"] // MIB for report in reports]
    _require_restored(run, before)
    figures = f"the kernel's result is right on {' and '.join(names)}, of {sizes}Mi, and the GPU is as it was"
    require(0 not in listed, figures, "NVML does not list a partition's process")
    return require(sum(sizes) < (run.gpu.usable_mib or 0), figures, "a partition shows too much memory")


def mps_on_mig(run: CheckRun) -> str:
    before = run.state
    config = gpu_config("MPS", "MigDeviceConfig")
    with run.plugin(may_change=True, modes=["Whole", "Share", "MIG"]) as plugin:
        first, second, third = _smallest_partitions(run, plugin, 3)
        plugin.start_mps_supervisor()
        plugin.prepare([first, second], config=config).run_client()
        for _ in range(2):
            plugin.prepare([third], memory_mib=SHARE_MIB // 2, config=config).run_client()
    _require_restored(run, before)
    return "the kernel's result is right under one daemon for two partitions, and under two daemons for one"


def compute_mode(run: CheckRun) -> str:
    run.need_whole_gpu()
    before = run.state
    with run.plugin(may_change=True) as plugin:
        plugin.start_mps_supervisor()
        plugin.whole(config=gpu_config("MPS")).run_client()
        mode = run.state.compute_mode
    _require_restored(run, before)
    figures = f"a whole GPU under MPS was in {mode.name} mode, and is in {before.compute_mode.name} mode again"
    return require(mode is ComputeMode.EXCLUSIVE_PROCESS, figures, "the compute mode was not set")


def time_slices(run: CheckRun) -> str:
    run.need_shares()
    smi = NvidiaSmi(run.machine.root)
    before = smi.time_slice(run.gpu)
    if before is None:
        raise SkippedError("the GPU has no setting for its time slice")
    rate = steps_per_second(run)
    turns = {}
    for length in (TimeSlice.SHORT, TimeSlice.DEFAULT, TimeSlice.MEDIUM):
        config = gpu_config("TimeSlicing", timeSlicingConfig={"interval": length.label})
        with run.plugin(may_change=True, share={"enforce": []}) as plugin:
            busy = plugin.share(SHARE_MIB // 2, config=config)
            waiting = plugin.share(SHARE_MIB // 2, config=config)
            found = smi.time_slice(run.gpu)
            require(found is length, f"it is {found!r}", f"the time slice was not set to {length.label}")
            turns[length.label] = round(1000 * turn_seconds(busy, waiting, rate), 2)
        found = smi.time_slice(run.gpu)
        require(found is before, f"it is {found!r}", f"the time slice was not restored to {before.label}")
    if run.machine.is_simulated:
        return "each was set and restored; the simulator's turns have one length, so they were not compared"
    figures = f"each was set and restored, and a tiny kernel waited these milliseconds: {turns}"
    return require(turns["Short"] < turns["Default"] < turns["Medium"], figures, "the turns are in another order")
