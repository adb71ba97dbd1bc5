"""Finding the GPUs, publishing them, giving them to a claim, and taking them back."""

import subprocess

from dra_driver.gpu.driver.device_nodes import DeviceNodes
from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import names_a_partition
from dra_driver.selftest.check_run import SHARE_MIB, CheckRun
from dra_driver.selftest.machine import MachineUnderTest
from dra_driver.selftest.outcome import FailedError, SkippedError, require
from dra_driver.selftest.scheduling import devices_of
from dra_driver.system.concurrency.waiting import wait_for

_SMI_SECONDS = 20
_RETURN_SECONDS = 5


def discovery(machine: MachineUnderTest) -> str:
    gpus = machine.gpus
    for index in gpus.unknown_indices:
        gpus.discover(index)
    if not gpus.known:
        raise FailedError("NVML shows no GPU")
    command = [str(machine.root.program("nvidia-smi")), "-L"]
    listed = subprocess.run(command, capture_output=True, text=True, timeout=_SMI_SECONDS, check=False).stdout
    for gpu in gpus.known:
        require(f"GPU {gpu.index}: {gpu.product_name} (UUID: {gpu.uuid})" in listed, listed, f"nvidia-smi lacks {gpu}")
    models = ", ".join(f"{gpu.name} is {gpu.product_name}" for gpu in gpus.known)
    return f"{models}; NVIDIA's driver is {gpus.known[0].driver_version}, under {machine.root.host_path}"


def driver_files(machine: MachineUnderTest) -> str:
    DeviceNodes(machine.root).check_uvm()
    files = Installation(machine.root).files()
    names = {name for library in files.libraries for name in library.names}
    figures = f"{len(files.libraries)} libraries and {len(files.files)} other files go into containers"
    return require("libnvidia-ptxjitcompiler.so.1" in names, figures, "libnvidia-ptxjitcompiler.so.1 is missing")


def health(run: CheckRun) -> str:
    if trouble := run.state.fabric_trouble:
        raise FailedError(trouble)
    if action := run.machine.ask(run.gpu, Nvml.recovery_action):
        raise FailedError(f"NVML asks for recovery action {action}; nvidia-smi -q names it")
    return "the GPU answers, and NVML asks for no recovery action"


def slices(run: CheckRun) -> str:
    state = run.state
    devices = devices_of(state, [])
    if not devices:
        raise FailedError("with no GPUPool, the plugin would publish no device for it")
    if state.mig_enabled:
        return f"with no GPUPool, the plugin would publish {len(devices)} partitions"
    memory = devices[run.gpu.name].get("capacity", {}).get("memory", {}).get("value", "unknown")
    return f"with no GPUPool, the plugin would publish {', '.join(devices)}, whose memory is {memory}"


def whole_gpu(run: CheckRun) -> str:
    run.need_whole_gpu()
    container = run.plugin().whole()
    total_mib = container.run_client()["total_bytes"] // MIB
    container.processes[0].finish()
    figures = f"the kernel's result is right, and CUDA shows {total_mib}Mi"
    return require(not container.shares, figures, "a whole GPU was given the limiter")


def share(run: CheckRun) -> str:
    run.need_shares()
    plugin = run.plugin()
    container = plugin.share(SHARE_MIB)
    total_mib = container.run_client()["total_bytes"] // MIB
    counted_mib = plugin.ledger_mib(container)
    container.processes[0].finish()
    figures = f"the kernel's result is right, CUDA shows {total_mib}Mi, and the ledger counts {counted_mib}Mi"
    require(total_mib == SHARE_MIB, figures, f"the limiter does not hold a share of {SHARE_MIB}Mi")
    return require(not plugin.ledger_mib(container), figures, "the ledger still counts a process that has ended")


def existing_partitions(run: CheckRun) -> str:
    state = run.state
    uuids = {compute.uuid for instance in state.instances for compute in instance.computes}
    if not uuids:
        raise SkippedError("the GPU has no MIG partition")
    plugin = run.plugin()
    existing = [
        name
        for name, device in plugin.devices.items()
        if names_a_partition(name) and device["attributes"].get("uuid", {}).get("string") in uuids
    ]
    require(len(existing) == len(uuids), f"{len(existing)} of {len(uuids)}", "not every partition is published")
    for name in existing:
        plugin.prepare([name]).run_client()
    return f"the kernel's result is right on {', '.join(existing)}"


def nothing_left(machine: MachineUnderTest) -> str:
    left = list(dict.fromkeys(machine.leftovers))
    for before in machine.original_states.values():
        gpu = before.gpu
        now = machine.gpus.observe(gpu.uuid)
        for setting in ("mig_enabled", "mig_pending", "compute_mode", "instances"):
            if getattr(now, setting) != getattr(before, setting):
                left.append(f"{setting} of {gpu.name} is {getattr(now, setting)}, and was {getattr(before, setting)}")
        if not wait_for(lambda: not machine.why_busy(gpu), _RETURN_SECONDS, every=0.05):  # noqa: B023
            left.append(f"{gpu.name} is not idle: {machine.why_busy(gpu)}")
    if left:
        raise FailedError("; ".join(left))
    if not machine.original_states:
        raise SkippedError("no GPU was used")
    return "no spec, record, ledger, daemon or process is left, and each GPU's settings are as they were"
