"""Stands for the frameworks' program, on the simulated libcuda. FAULT says what goes wrong."""

import json
import os
import sys
import time

from dra_driver.gpu.cuda_client import MIB, Cuda, fill
from dra_driver.selftest.programs.cuda import Work

is_limited = bool(os.environ["LD_PRELOAD"])
fault = os.environ.get("FAULT") if is_limited or os.environ.get("FAULT") == "has-no-cuda" else None
if fault == "has-no-cuda":
    sys.exit("Torch not compiled with CUDA enabled")
cuda = Cuda()
work = None
for line in sys.stdin:
    job, *arguments = json.loads(line)
    if fault == "hangs":
        time.sleep(600)
    if job == "fill":
        answer = fill(cuda, arguments[0] * MIB)[0] // MIB
    elif job in ("keep", "is_intact", "seconds_to_copy_a_gib"):
        work = work if job != "keep" else Work()
        answer = getattr(work, job)(*arguments)
    elif job.endswith("_bound"):
        answer = arguments[0] * 1e-3 * (1.02 if fault == "is-slower" else 1)
    else:
        answer = [[1.0, 2.1 if fault == "differs" else 2.0], cuda.memory()[1]]
    print(json.dumps(answer), flush=True)
if fault == "crashes-at-exit":
    print("double free", file=sys.stderr, flush=True)
    os.abort()
