"""How the time and the memory of `dra-driver convert` grow with its input.

Each input is converted by the real command, at a tenth of the size and at the full size. No two documents ask for the
same amount, so none is helped by the one before.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dra_driver.views.text import table

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: pod-{number}
spec:
  containers:
    - name: main
      image: example.com/app:1  # a comment
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: {mib}
"""
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-{number}
spec:
  selector:
    matchLabels: {{app: app-{number}}}
  template:
    metadata:
      labels: {{app: app-{number}}}
      annotations:
        gpu.dra-driver.dev/memory: {mib}Mi
    spec:
      containers:
        - name: main
          image: example.com/app:1
          args: [serve, --port, "8000"]
"""
PARAMETERS = """\
apiVersion: gpu.resource.nvidia.com/v1alpha1
kind: GpuClaimParameters
metadata:
  name: old-{number}
spec:
  selector:
    memory: {{value: {mib}Mi, operator: GreaterThan}}
"""
CLAIM = """\
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimTemplate
metadata:
  name: claim-{number}
spec:
  spec:
    resourceClassName: gpu.nvidia.com
    parametersRef: {{apiGroup: gpu.resource.nvidia.com, kind: GpuClaimParameters, name: old-{number}}}
"""


def documents(count: int, *templates: str) -> str:
    numbers = range(count // len(templates))
    return "---\n".join(each.format(number=number, mib=1000 + number) for number in numbers for each in templates)


INPUTS: dict[str, Callable[[int], str]] = {
    "HAMi's pods": lambda count: documents(count, POD),
    "Deployments with annotations": lambda count: documents(count, DEPLOYMENT),
    "GpuClaimParameters alone": lambda count: documents(count, PARAMETERS),
    "GpuClaimParameters and their claims": lambda count: documents(count, PARAMETERS, CLAIM),
    "Comment lines before one pod": lambda count: "# a comment\n" * count + documents(1, POD),
    "Fifties of list items in one pod": lambda count: documents(1, POD) + f"      args: [{'a,' * 50 * count}]\n",
}


def convert(path: Path) -> tuple[float, int]:
    """Its seconds, and its peak of memory in MiB."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "dra_driver", "convert", path], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"convert failed on {path}")
    return time.perf_counter() - began, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    count = parser.parse_args().count
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input.yaml")
        for name, text_of in INPUTS.items():
            path.write_text(text_of(count // 10))
            few, _ = convert(path)
            path.write_text(text_of(count))
            many, mib = convert(path)
            rows.append([name, f"{few:.1f} s", f"{many:.1f} s", f"{mib} MiB"])
    print("\n".join(table(["INPUT", str(count // 10), str(count), "PEAK"], rows)))


if __name__ == "__main__":
    main()
