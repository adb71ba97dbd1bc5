"""Small, repeatable jobs for the frameworks that are installed. It is run by its path, and imports none of the driver.

A job gives numbers that must not depend on the limiter, and the size of the GPU as its framework sees it.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

MIB = 1 << 20
GPU = "cuda"
_TENSOR_MIB = 128

Result = tuple[list[float], int]

_kept: list[Any] = []


@cache
def _torch() -> Any:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    return torch


def _from_torch(values: list[float]) -> Result:
    torch = _torch()
    torch.cuda.synchronize()
    return values, torch.cuda.get_device_properties(0).total_memory


def _model() -> Any:
    """It needs cuDNN, cuBLAS and PyTorch's own kernels."""
    nn = _torch().nn
    layers = [nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Flatten(), nn.Linear(16 * 14 * 14, 64), nn.GELU(), nn.Linear(64, 10)]
    return nn.Sequential(*layers).to(GPU)


def _examples(count: int) -> tuple[Any, Any]:
    torch = _torch()
    return torch.randn(count, 3, 16, 16), torch.randn(count, 10)


def _train(model: Any, batches: Any) -> list[float]:
    torch = _torch()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = []
    for inputs, targets in batches:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs.to(GPU, non_blocking=True)), targets.to(GPU))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def training() -> Result:
    return _from_torch(_train(_model(), [_examples(64)] * 20))


def compiled() -> Result:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch = _torch()
    function = torch.compile(lambda x, y: (torch.sin(x) * y + 1).relu().sum(dim=1), fullgraph=True)
    x = torch.randn(8, 4096).to(GPU)
    return _from_torch(function(x, x.flip(0)).tolist())


def graphs() -> Result:
    """A whole training step is captured."""
    torch = _torch()
    model = _model()
    inputs, targets = _examples(64)
    inputs = inputs.to(GPU)
    targets = targets.to(GPU)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    def step() -> Any:
        optimizer.zero_grad(set_to_none=True)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()
    losses = []
    for _ in range(10):
        for _ in range(3):
            graph.replay()
        losses.append(loss.item())
    return _from_torch(losses)


def allocator() -> Result:
    """Over its run it allocates far more than a share has, so memory that is not given back shows."""
    torch = _torch()
    values = _train(_model(), [_examples(64)] * 5)
    for number in range(24):
        tensor = torch.full(((256 + 32 * number) * MIB // 4,), float(number), device=GPU)
        values.append(tensor[::4096].mean().item())
        del tensor
        if number % 8 == 7:
            torch.cuda.empty_cache()
    return _from_torch(values)


def data_loader() -> Result:
    """Its workers are forked from a process that has a context."""
    torch = _torch()
    model = _model()
    data = torch.utils.data.TensorDataset(*_examples(512))
    loader = torch.utils.data.DataLoader(
        data, batch_size=64, num_workers=2, pin_memory=True, multiprocessing_context="fork"
    )
    return _from_torch(_train(model, loader) + _train(model, loader))


def nccl() -> Result:
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
    torch = _torch()
    distributed = torch.distributed
    torch.cuda.set_device(0)
    distributed.init_process_group("nccl", store=distributed.FileStore("store", 1), rank=0, world_size=1)
    values = _train(torch.nn.parallel.DistributedDataParallel(_model()), [_examples(64)] * 5)
    tensor = torch.arange(4.0, device=GPU)
    distributed.all_reduce(tensor, op=distributed.ReduceOp.AVG)
    values += tensor.tolist()
    distributed.destroy_process_group()
    return _from_torch(values)


def triton() -> Result:
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # where Triton looks up a kernel's names

    @triton.jit
    def scale(source, target):  # type: ignore[no-untyped-def]
        offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(target + offsets, tl.load(source + offsets) * 3 + offsets)

    torch = _torch()
    source = torch.randn(4096).to(GPU)
    target = torch.zeros_like(source)
    scale[(16,)](source, target)
    return _from_torch(target[::256].tolist())


def jax() -> Result:
    """The size that it gives follows from what JAX has preallocated, which is three quarters."""
    import jax

    device = jax.devices("gpu")[0]
    matrix = jax.random.normal(jax.random.key(0), (512, 512))
    result = jax.jit(lambda x: (jax.numpy.tanh(jax.numpy.matmul(x, x, precision="highest") / 20) ** 2).sum(axis=1))
    return result(matrix)[:8].tolist(), round(device.memory_stats()["bytes_limit"] / 0.75)


def cupy() -> Result:
    import cupy

    matrix = cupy.sin(cupy.arange(256 * 256, dtype=cupy.float64)).reshape(256, 256)
    return ((matrix @ matrix) ** 2).sum(axis=1)[:8].tolist(), cupy.cuda.runtime.memGetInfo()[1]


def numba() -> Result:
    import numpy
    from numba import cuda

    @cuda.jit
    def scale(values):  # type: ignore[no-untyped-def]
        index = cuda.grid(1)
        values[index] = values[index] * 3 + index

    values = cuda.to_device(numpy.arange(4096, dtype=numpy.float32))
    scale[32, 128](values)
    return values.copy_to_host()[::256].tolist(), cuda.current_context().get_memory_info().total


def fill(most_mib: int) -> int:
    """The MiB of tensors that PyTorch gets after a training step."""
    torch = _torch()
    training()
    taken = 0
    for mib in (256, 20):
        try:
            while taken + mib <= most_mib:
                _kept.append(torch.empty(mib * MIB, dtype=torch.uint8, device=GPU))
                taken += mib
        except torch.cuda.OutOfMemoryError:
            pass
    torch.cuda.synchronize()
    return taken


def keep(mib: int) -> None:
    """Has a model that cuDNN and cuBLAS have run, a captured graph, and that much random data."""
    torch = _torch()
    graphs()
    torch.cuda.empty_cache()
    model = _model()
    inputs = _examples(64)[0].to(GPU)
    tensors = [torch.rand(_TENSOR_MIB * MIB // 4, device=GPU) for _ in range(mib // _TENSOR_MIB)]
    total = torch.zeros(1, device=GPU)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total.copy_(inputs.sum())

    def results() -> list[float]:
        total.zero_()
        graph.replay()
        sums = (each.view(torch.int32)[part::4].sum().item() for each in tensors for part in range(4))
        return [total.item(), model(inputs).sum().item(), *sums]

    _kept[:] = results, results()


def is_intact() -> bool:
    results, before = _kept
    return bool(results() == before)


def seconds_to_copy_a_gib() -> float:
    """From pageable memory, by the quickest of several copies."""
    torch = _torch()
    source = torch.ones(_TENSOR_MIB * MIB, dtype=torch.uint8)
    target = torch.empty_like(source, device=GPU)
    return min(_seconds_of(lambda: target.copy_(source), 1) for _ in range(3)) * 1024 / _TENSOR_MIB


@cache
def _operands() -> tuple[Any, Any, Any]:
    torch = _torch()
    large = torch.randn(4096, 4096, device=GPU, dtype=torch.float16)
    return torch.zeros(16, device=GPU), large, torch.empty_like(large)


def _seconds_of(work: Callable[[], object], times: int) -> float:
    torch = _torch()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(times):
        work()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def launch_bound(times: int) -> float:
    small, _, _ = _operands()
    return _seconds_of(small.neg_, times)


def compute_bound(times: int) -> float:
    _, large, product = _operands()
    multiply = _torch().mm
    return _seconds_of(lambda: multiply(large, large, out=product), times)


def main() -> None:
    # Libraries print too.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(globals()[name](*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
