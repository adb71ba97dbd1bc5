"""What the limiter asks of libcuda beyond the program's own calls. On a real driver, that is most of its cost."""

import re

from tests.limiter.test_interception import output
from tests.support.limiter import PROGRAMS, compile_c

WORDS = [f"word{number}" for number in range(11)]  # as many as any of the functions takes


def counting_library(rig):
    """A libcuda that passes each call on to the simulator's, as tracers and forwarders do."""
    simulator = rig.libraries / "libcuda.so.1"
    lines = ["#include <dlfcn.h>", "static long calls;", "long calls_so_far(void) { return calls; }"]
    names = re.findall(r" T (cu\w+)", output("nm", "-D", simulator))
    parameters = ", ".join(f"long {word}" for word in WORDS)
    for name in names:
        lines.append(f"static int (*next_{name})();")
        lines.append(f"int {name}({parameters}) {{ calls++; return next_{name}({', '.join(WORDS)}); }}")
    lines.append(f'__attribute__((constructor)) static void start(void) {{ void *next = dlopen("{simulator}", 2);')
    lines += [*(f'next_{name} = dlsym(next, "{name}");' for name in names), "}"]
    (directory := rig.directory / "counting").mkdir()
    (source := directory / "counting.c").write_text("\n".join(lines))
    return compile_c(directory / "libcuda.so.1", source, "-O0", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1")


def test_asynchronous_allocations_and_graphs_add_few_calls(rig):
    cuda = counting_library(rig)
    program = compile_c(rig.directory / "calls", PROGRAMS / "calls.c", cuda)
    alone, limited = (
        dict(map(str.split, output(program, env=each | {"LD_LIBRARY_PATH": cuda.parent}).splitlines()))
        for each in ({}, rig.container(rig.share(4096)))
    )
    added = {name: int(limited[name]) - int(alone[name]) for name in alone}
    assert added == {"allocation": 1, "null-stream": 2, "wait": 0, "graph": 0, "two-graphs": 0}
