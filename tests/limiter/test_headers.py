"""The limiter is built without NVIDIA's headers. Here it is held against them."""

import re
import subprocess

from dra_driver.gpu.limiter.layout import built
from dra_driver.planning.prepare.cdi import LIMITER_LIBRARY
from tests.support.limiter import SOURCES, compile_c, nvidia_directory

TYPES = SOURCES.parent / "nvidia_types.h"
NVIDIAS = ["-DNVIDIA_HEADERS", "-isystem", nvidia_directory("include")]

# Whatever by its name might take or free memory, tell its size, make a context, begin a capture or run work.
OF_INTEREST = re.compile(
    r"Alloc(?!ation)|MemFree|Mem(Create|Release|Retain|Map|Unmap|Import|GetInfo)|TotalMem|Array(3D)?(Create|Destroy)"
    r"|MemPool(Create|Destroy|Trim|Import)|Get\w*MemPool|GraphMemTrim|Ctx(Create|Destroy|Retain|Release|Reset$|Detach)"
    r"|Launch|Graph(Instantiate|Upload|AddNode|ExecUpdate)|(Begin|End)(Re)?[cC]apture|(Module|Library)Load"
    r"|Import\w*Memory|IpcOpenMem|(Multicast|LogicalEndpoint)Create|CtxSetLimit|Prefetch|Advise|SetMemPool"
)
EXCUSED = {
    "They have 32-bit sizes, and work only with the contexts of CUDA 3.1 and before": [
        *("cuMemAlloc", "cuMemAllocPitch", "cuMemFree", "cuMemGetInfo", "cuDeviceTotalMem"),
        *("cuArrayCreate", "cuArray3DCreate", "cuCtxCreate"),
    ],
    "The memory is the host's": ["cuMemAllocHost", "cuMemAllocHost_v2", "cuMemHostAlloc", "cuMemFreeHost"],
    "The memory is charged to whoever made it": [
        *("cuMemImportFromShareableHandle", "cuMemPoolImportFromShareableHandle", "cuMemPoolImportPointer"),
        *("cuIpcOpenMemHandle", "cuIpcOpenMemHandle_v2", "cuImportExternalMemory"),
        *("cuMemMapArrayAsync", "cuMemMapArrayAsync_ptsz", "cuMulticastCreate", "cuLogicalEndpointCreate"),
    ],
    "A node takes its memory when its graph is uploaded or launched": [
        *("cuGraphAddMemAllocNode", "cuGraphAddMemFreeNode", "cuGraphAddNode", "cuGraphAddNode_v2"),
        *("cuGraphAddNode_v3", "cuGraphExecUpdate", "cuGraphExecUpdate_v2"),
    ],
    "They only describe a node": ["cuGraphMemAllocNodeGetParams", "cuGraphMemFreeNodeGetParams"],
    "CUDA does not tell what they take or when, so the context's allowance stands for them": [
        *("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary"),
        *("cuLibraryLoadData", "cuLibraryLoadFromFile", "cuGreenCtxCreate", "cuCtxSetLimit"),
    ],
    "They run on the host": [f"cuLaunchHostFunc{each}" for each in ("", "_ptsz", "_v2", "_v2_ptsz")],
    "They are deprecated, and no runtime uses them": [
        *("cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync", "cuLaunchCooperativeKernelMultiDevice"),
    ],
}


def test_every_function_has_nvidias_signature():
    command = ["cc", "-fsyntax-only", "-D_GNU_SOURCE", "-Wall", "-Werror", *NVIDIAS]
    subprocess.run([*command, f"-I{SOURCES}", *SOURCES.glob("*/*.c")], check=True)
    wrong = f'#include "{TYPES}"\nCUresult cuMemAlloc_v2(CUdeviceptr *, unsigned);'
    control = subprocess.run(
        [*command, f"-I{SOURCES}", "-xc", "-"], input=wrong, text=True, capture_output=True, check=False
    )
    assert "conflicting types" in control.stderr


def test_every_constant_and_layout_is_nvidias(tmp_path):
    whole = TYPES.read_text()
    text = whole.partition("#else")[2]
    facts = {*re.findall(r"\b(?:CU|CUDA|NVML)_[A-Z0-9_]+\b(?=[ ,])", text)}
    facts |= {f"CUDA_{name}" for name in re.findall(r"X\((\w+), \d", whole)}
    scalars = r"^typedef (?!struct|void \w)(?:enum \{[^}]*\}|unsigned long long|\w+) ([^;]*);"
    for names in re.findall(scalars, text, re.MULTILINE):
        facts |= {f"sizeof({name})" for name in re.findall(r"\w+", names)}
    for body, struct in re.findall(r"^typedef struct \{(.*?)^\} (\w+);", text, re.DOTALL | re.MULTILINE):
        facts.add(f"sizeof({struct})")
        members = re.findall(r"(\w+)(?:\[\d+\])?[,;]", body.replace("deviceId, localityDomainId;", ""))
        for member in set(members) - {"unread"}:
            facts |= {f"offsetof({struct}, {member})", f"sizeof((({struct} *)0)->{member})"}
    assert len(facts) > 220
    lines = "".join(f'printf("{fact} %zu\\n", (size_t){fact});' for fact in sorted(facts))
    (source := tmp_path / "facts.c").write_text(f'#include <stdio.h>\n#include "{TYPES}"\nint main(void) {{ {lines} }}')
    ours, theirs = (subprocess.check_output(compile_c(tmp_path / "facts", source, *flags)) for flags in ([], NVIDIAS))
    assert ours.splitlines() == theirs.splitlines()


def test_each_allocation_and_launch_is_wrapped_or_excused_by_name():
    header = subprocess.check_output(["cc", "-E", *NVIDIAS, TYPES], text=True)
    declared = set(re.findall(r"\b(?:CUresult|nvmlReturn_t)\s+((?:cu|nvml)\w+)\s*\(", header))
    exported = subprocess.check_output(["nm", "-D", "--defined-only", built(LIMITER_LIBRARY)], text=True)
    wrapped = set(re.findall(r" T (\w+)", exported)) - {"dlsym", "__asan_default_options", "__gmon_start__"}
    excused = {name for names in EXCUSED.values() for name in names}
    assert wrapped <= declared
    assert {name for name in declared if name.startswith("cu") and OF_INTEREST.search(name)} - wrapped == excused
    assert {f"{name}_ptsz" for name in wrapped} & declared <= wrapped


def test_no_function_takes_more_than_a_stub_passes_on(tmp_path):
    """That is three floats, six words in registers and twelve on the stack. amd64 puts a large struct on the stack."""
    header = subprocess.check_output(["cc", "-E", "-P", *NVIDIAS, TYPES], text=True)
    functions = [each.split(",") for each in re.findall(r"\bCUresult\s+cu\w+\s*\(([^()]*)\)", header)]
    assert len(functions) > 500
    assert max(sum(bool(re.match(r"\s*(float|double) \w+$", it)) for it in each) for each in functions) in (2, 3)
    types = {re.sub(r"\w+\s*$", "", it).strip() for each in functions for it in each if not set(it) & set("*[")} - {""}
    lines = "".join(f'printf("{name}=%zu\\n", sizeof({name}));' for name in types)
    (source := tmp_path / "sizes.c").write_text(f'#include <stdio.h>\n#include "{TYPES}"\nint main(void) {{ {lines} }}')
    printed = subprocess.check_output(compile_c(tmp_path / "sizes", source, *NVIDIAS), text=True)
    sizes = {name: int(size) for name, size in (line.split("=") for line in printed.splitlines())}

    def words_on_stack(parameters):
        words = [-(-sizes.get(re.sub(r"\w+\s*$", "", each).strip(), 8) // 8) for each in parameters]
        return sum(it for it in words if it > 2) + max(0, sum(it for it in words if it <= 2) - 6)

    assert 8 <= max(map(words_on_stack, functions)) <= 12
