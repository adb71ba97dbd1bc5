"""Puts one script of questions to NVML and CUDA, and writes the answers to a file: recording.py FILE

DRIVER_ROOT and GPU, such as gpu-0, choose an idle GPU. The answers hold nothing that tells one card from another.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import pynvml

from dra_driver.gpu.cuda_client import MIB, Cuda, compute
from dra_driver.gpu.driver.installation import Installation
from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.nvml.reader import Nvml

TOP = Path(__file__).parents[2]
POOL_RESERVED = 5
POOL_USED = 7
GRAPHS_RESERVED = 2
RELEASE_THRESHOLD = 4
# By which amounts may differ. The reserve and a context move with the version of NVIDIA's driver.
SLACK_MIB = {"reserved": 64, "context": 64, "total": 64}
USUAL_SLACK_MIB = 2


def answer_of(function, *arguments):
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        return f"error {error.value}"


def nvml_answers(gpu, handle):
    profiles = {
        it.name: [it.id, it.compute_slices, *it.resources[1:], sorted([slot.start, slot.size] for slot in it.slots)]
        for it in gpu.profiles
    }
    return {
        "architecture": gpu.architecture,
        "brand": gpu.brand,
        "compute capability": list(gpu.compute_capability),
        "cores": gpu.cuda_cores,
        "PCI device": pynvml.nvmlDeviceGetPciInfo(handle).pciDeviceId,
        "has an encoder": gpu.has_encoder,
        "supports MIG": gpu.supports_mig,
        "most MIG devices": answer_of(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle),
        "first MIG device while MIG is off": answer_of(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, 0),
        "processes of an idle GPU": answer_of(pynvml.nvmlDeviceGetComputeRunningProcesses, handle),
        **{f"profile {name}": profile for name, profile in profiles.items()},
    }


class Script:
    """`results` are CUDA's return codes. `amounts` are MiB, mostly of what a step took of the GPU."""

    def __init__(self, handle):
        self.handle = handle
        self.results = {}
        self.amounts = {}
        idle = self.used()
        self.cuda = Cuda()
        compute(self.cuda)
        free, total = self.cuda.memory()
        self.amounts |= {"total in CUDA": total // MIB, "context by NVML": self.used() - idle}
        self.amounts["context by CUDA"] = (total - free) // MIB
        listed = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        self.amounts["context in the list of processes"] = sum(each.usedGpuMemory or 0 for each in listed) // MIB
        self.stream = self.cuda.get(c_void_p, "cuStreamCreate", 1)

    def used(self):
        return pynvml.nvmlDeviceGetMemoryInfo(self.handle, pynvml.nvmlMemory_v2).used // MIB

    def ask(self, name, function, *arguments):
        self.results[name] = getattr(self.cuda.library, function)(*arguments)

    def step(self, name, function, *arguments):
        before = self.used()
        self.ask(name, function, *arguments)
        self.cuda.call("cuCtxSynchronize")
        self.amounts[name] = self.used() - before

    def attribute(self, name, function, owner, number):
        value = c_uint64()
        self.cuda.call(function, owner, number, byref(value))
        self.amounts[name] = value.value // MIB

    def allocations(self):
        address = c_uint64()
        pitch = c_size_t()
        for size in (1, MIB, MIB + 1, 101 * MIB):
            self.step(f"allocate {size} bytes", "cuMemAlloc_v2", byref(address), c_size_t(size))
            self.step(f"free {size} bytes", "cuMemFree_v2", address)
        self.ask("free twice", "cuMemFree_v2", address)
        self.ask("free nothing", "cuMemFree_v2", c_uint64(0))
        self.ask("allocate nothing", "cuMemAlloc_v2", byref(address), c_size_t(0))
        self.ask("allocate more than there is", "cuMemAlloc_v2", byref(address), c_size_t(1 << 40))
        shape = c_size_t(1000), c_size_t(65536), 4
        self.step("allocate with a pitch", "cuMemAllocPitch_v2", byref(address), byref(pitch), *shape)
        self.results["pitch of 1000 bytes"] = pitch.value

    def pools(self):
        address = c_uint64()
        cuda = self.cuda
        pool = cuda.get(c_void_p, "cuDeviceGetDefaultMemPool", cuda.device)
        for threshold in (0, 1 << 40):
            cuda.call("cuMemPoolSetAttribute", pool, RELEASE_THRESHOLD, byref(c_uint64(threshold)))
            kind = "a pool that caches" if threshold else "a pool"
            self.step(f"allocate from {kind}", "cuMemAllocAsync", byref(address), c_size_t(100 * MIB), self.stream)
            self.attribute(f"what {kind} has", "cuMemPoolGetAttribute", pool, POOL_RESERVED)
            self.attribute(f"what {kind} uses", "cuMemPoolGetAttribute", pool, POOL_USED)
            self.step(f"free to {kind}", "cuMemFreeAsync", address, self.stream)
            self.attribute(f"what {kind} keeps", "cuMemPoolGetAttribute", pool, POOL_RESERVED)
        self.step("trim a pool", "cuMemPoolTrimTo", pool, c_size_t(0))

    def graphs(self):
        cuda = self.cuda
        graph = c_void_p()
        executable = c_void_p()
        cuda.call("cuStreamBeginCapture_v2", self.stream, 0)
        address = cuda.get(c_uint64, "cuMemAllocAsync", c_size_t(100 * MIB), self.stream)
        cuda.call("cuMemFreeAsync", address, self.stream)
        cuda.call("cuStreamEndCapture", self.stream, byref(graph))
        self.step("instantiate a graph", "cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        self.step("upload a graph", "cuGraphUpload", executable, self.stream)
        self.attribute("what graphs have", "cuDeviceGetGraphMemAttribute", cuda.device, GRAPHS_RESERVED)
        self.step("launch a graph", "cuGraphLaunch", executable, self.stream)
        self.step("destroy a graph", "cuGraphExecDestroy", executable)
        self.step("trim graphs", "cuDeviceGraphMemTrim", cuda.device)

    def captures(self):
        """What the limiter must not do while a program captures."""
        cuda = self.cuda
        other = self.cuda.get(c_void_p, "cuStreamCreate", 1)
        event = cuda.get(c_void_p, "cuEventCreate", 0)
        cuda.call("cuEventRecord", event, other)
        calls = {
            "query its stream": ("cuStreamQuery", self.stream),
            "query another stream": ("cuStreamQuery", other),
            "query an earlier event": ("cuEventQuery", event),
            "synchronise the context": ("cuCtxSynchronize",),
            "allocate": ("cuMemAlloc_v2", byref(c_uint64()), c_size_t(256)),
            "ask for free memory": ("cuMemGetInfo_v2", byref(c_size_t()), byref(c_size_t())),
        }
        for mode, kind in ((0, "global"), (2, "relaxed")):
            for name, call in calls.items():
                cuda.call("cuStreamBeginCapture_v2", self.stream, mode)
                self.ask(f"in a {kind} capture, {name}", *call)
                self.ask(
                    f"in a {kind} capture, {name}, and end it", "cuStreamEndCapture", self.stream, byref(c_void_p())
                )

    def contexts(self):
        cuda = self.cuda
        context = c_void_p()
        self.ask("a device that is not there", "cuDeviceGet", byref(c_int()), 1)
        before = self.used()
        cuda.call("cuCtxCreate_v2", byref(context), 0, cuda.device)
        self.amounts["context beside another"] = self.used() - before
        cuda.call("cuCtxDestroy_v2", context)
        cuda.call("cuCtxSetCurrent", None)
        self.ask("allocate with no context", "cuMemAlloc_v2", byref(c_uint64()), c_size_t(256))
        if not (child := os.fork()):
            os._exit(cuda.library.cuInit(0))
        self.results["cuInit in a forked child"] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def record_here(root, name):
    """In a process whose loader finds the root's libcuda."""
    with closing(Nvml(root)) as nvml:
        gpu = next(gpu for gpu in nvml.gpus if gpu.name == name)
        handle = nvml.handle(gpu.uuid)
        answers = nvml_answers(gpu, handle)
        amounts = {"total in NVML": gpu.memory_bytes // MIB, "reserved": gpu.reserved_bytes // MIB}
        amounts |= {f"total of {it.name}": it.resources.memory_mib for it in gpu.profiles}
        os.environ |= {"CUDA_VISIBLE_DEVICES": gpu.uuid, "CUDA_CACHE_DISABLE": "1"}
        script = Script(handle)
        for part in (script.allocations, script.pools, script.graphs, script.captures, script.contexts):
            script.results[f"all of {part.__name__}"] = "done"
            try:
                part()
            except Exception as error:
                script.results[f"all of {part.__name__}"] = str(error)
    about = {"model": gpu.product_name, "driver": gpu.driver_version}
    return about | {"nvml": answers, "cuda": script.results, "mib": amounts | script.amounts}


def record(root_path, name):
    root = DriverRoot(root_path, root_path)
    with tempfile.TemporaryDirectory() as directory:
        Installation(root).link_libraries(Path(directory))
        variables = {"LD_LIBRARY_PATH": directory, "CUDA_MPS_PIPE_DIRECTORY": directory, "PYTHONPATH": str(TOP)}
        command = [sys.executable, "-m", "tests.hardware.recording", "--here", root_path, name]
        return json.loads(subprocess.check_output(command, env=os.environ | variables).splitlines()[-1])


def differences(real, simulated):
    """For each question that they answer differently, both answers."""
    found = {}
    for section in ("nvml", "cuda", "mib"):
        for name in real[section] | simulated[section]:
            pair = real[section].get(name), simulated[section].get(name)
            slack = SLACK_MIB.get(name.split()[0], USUAL_SLACK_MIB)
            is_near = section == "mib" and None not in pair and abs(pair[0] - pair[1]) <= slack
            if pair[0] != pair[1] and not is_near:
                found[f"{section}: {name}"] = pair
    return found


if __name__ == "__main__":
    if sys.argv[1] == "--here":
        print(json.dumps(record_here(DriverRoot(Path(sys.argv[2]), Path(sys.argv[2])), sys.argv[3])))
    else:
        answers = record(Path(os.environ.get("DRIVER_ROOT", "/")), os.environ.get("GPU", "gpu-0"))
        Path(sys.argv[1]).write_text(json.dumps(answers, indent=1) + "\n")
