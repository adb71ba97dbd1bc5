"""Every check of a GPU, the most important first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from dra_driver.selftest.check_run import CheckRun
from dra_driver.selftest.checks import assumptions, compute, devices, frameworks, memory, mps, settings, suspending


@dataclass(frozen=True)
class Check:
    name: str
    function: Callable[[CheckRun], str]
    seconds: float = 30
    on_every_gpu: bool = False
    """Otherwise it runs on the first idle GPU of each model."""
    uses_gpu: bool = True
    side_by_side: bool = False
    """It measures neither time nor the GPU's total of memory, so its neighbours in the list may run with it."""
    is_disruptive: bool = False


def _job(name: str, job: str, *modules: str, allocator: str = "") -> Check:
    variables = {"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {}
    function = partial(frameworks.same_results, job=job, modules=modules, variables=variables)
    return Check(name, function, seconds=120, side_by_side=True)


def _skipped(name: str, reason: str) -> Check:
    return Check(name, partial(assumptions.skip, reason=reason), uses_gpu=False)


CHECKS = (
    Check("health", devices.health, on_every_gpu=True, uses_gpu=False),
    Check("slices", devices.slices, on_every_gpu=True, uses_gpu=False),
    Check("whole-gpu", devices.whole_gpu, on_every_gpu=True),
    Check("limiter", memory.limiter, seconds=60),
    Check("share", devices.share, on_every_gpu=True),
    Check("existing-partitions", devices.existing_partitions, seconds=60, on_every_gpu=True),
    Check("memory-limit", memory.memory_limit),
    Check("full-gpu", memory.full_gpu),
    Check("uncounted-memory", memory.uncounted_memory),
    _job("pytorch-compile", "compiled", "torch", "triton"),
    _job("pytorch-training", "training", "torch"),
    _job("pytorch-graphs", "graphs", "torch"),
    _job("pytorch-nccl", "nccl", "torch"),
    _job("jax", "jax", "jax"),
    _job("pytorch-expandable-segments", "allocator", "torch", allocator="expandable_segments:True"),
    _job("pytorch-async-allocator", "allocator", "torch", allocator="backend:cudaMallocAsync"),
    _job("pytorch-data-loader", "data_loader", "torch"),
    _job("triton", "triton", "triton", "torch"),
    _job("cupy", "cupy", "cupy"),
    _job("numba", "numba", "numba"),
    Check("pytorch-memory-limit", frameworks.memory_limit, seconds=60),
    Check("suspend", suspending.node_check, seconds=120),
    Check("resume-time", suspending.resume_time, seconds=120),
    Check("pytorch-suspend", suspending.pytorch, seconds=180),
    Check("compute-by-default", compute.division),
    Check("compute-enforced", partial(compute.division, share={"enforce": ["memory", "compute"]})),
    Check("limiter-cost", frameworks.cost, seconds=120),
    Check("usable-memory", memory.usable_memory),
    Check("process-list", assumptions.process_list),
    Check("equal-turns", compute.equal_turns),
    Check("per-thread-streams", assumptions.per_thread_streams),
    Check("pool-memory", assumptions.pool_memory),
    Check("graph-memory", assumptions.graph_memory),
    Check("events", assumptions.events, uses_gpu=False),
    Check("mps-pool-daemon", mps.pool_daemon),
    Check("mps-own-daemon", mps.own_daemon),
    Check("compute-beside-mps", partial(compute.division, with_mps=True)),
    Check("xid", assumptions.xid, is_disruptive=True),
    Check("exclusive-mode", settings.compute_mode, seconds=60, is_disruptive=True),
    Check("time-slices", settings.time_slices, seconds=60, is_disruptive=True),
    Check("mig", settings.mig, seconds=120, is_disruptive=True),
    Check("mps-on-mig", settings.mps_on_mig, seconds=120, is_disruptive=True),
    _skipped("mps-in-container", "an MPS daemon's own /dev and /dev/shm need containers; use kubectl gpu selftest"),
    _skipped("forward-compatibility", "needs an image with NVIDIA's forward-compatibility libraries"),
    _skipped("links", "needs several GPUs, whose nvlinkGroup is then compared with nvidia-smi topo -m"),
    _skipped("fabric", "needs an NVSwitch machine whose fabric manager is stopped"),
    _skipped("vgpu-guest", "needs a MIG-backed vGPU, where existing-partitions settles it"),
    _skipped("beside-lost-gpu", "needs a GPU that has fallen off the bus"),
    _skipped("module-unload", "would take NVIDIA's kernel module from every GPU"),
)
