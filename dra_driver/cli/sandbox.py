"""`dra-driver sandbox`, and `simulate-gpus`, which puts the same simulated GPUs on a real node."""

import re
import shlex
import signal
from pathlib import Path
from typing import Annotated

import typer

from dra_driver.cli.options import Gates, Nodes, Output
from dra_driver.cli.output import show
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.sandbox.paths import SandboxPaths

app = typer.Typer(no_args_is_help=True, help="A local cluster with simulated GPUs. Needs no GPU, Docker or root.")

_Dir = Annotated[Path, typer.Option("--dir", resolve_path=True, file_okay=False, help="The sandbox's directory.")]
# Each is a method of NodeFaults, with these arguments.
_FAULTS = {
    "kill-driver": [],
    "reboot": [],
    "xid": ["GPU", "N"],
    "lose": ["GPU"],
    "recover": ["GPU"],
    "fabric": ["STATE"],
    "unload": [],
    "load": ["VERSION"],
}
_FAULT_USAGE = " | ".join(" ".join([verb, *names]) for verb, names in _FAULTS.items())


@app.command()
def up(
    *,
    directory: _Dir,
    node: Nodes,
    gates: Gates = "all",
    binaries: Annotated[
        Path | None,
        typer.Option(envvar="DRA_SANDBOX_BINARIES", help="A directory with etcd, kubectl and the kube-* servers."),
    ] = None,
) -> None:
    """Start a sandbox, and return once it is ready."""
    from dra_driver.model.kube.cluster import parse_gates
    from dra_driver.sandbox import cluster
    from dra_driver.sandbox.binaries import control_plane_binaries
    from dra_driver.sandbox.models import parse_gpus

    paths = SandboxPaths(directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a start that is cut short cleans up
    cluster.up(paths, [parse_gpus(gpus) for gpus in node], parse_gates(gates), control_plane_binaries(binaries))
    print("The sandbox is ready. Its control plane and driver are real, its GPUs simulated, and it runs no containers.")
    print(f"  {shlex.quote(str(paths.kubectl))} get resourceslices")
    print(f"  dra-driver sandbox down --dir {shlex.quote(str(directory))}")


@app.command()
def down(*, directory: _Dir) -> None:
    """Stop a sandbox. Its logs stay."""
    from dra_driver.sandbox import cluster

    cluster.down(SandboxPaths(directory))
    print("The sandbox has stopped.")


@app.command()
def hardware(*, directory: _Dir, output: Output = "table") -> None:
    """Show the simulated GPUs as they are, whatever the driver believes."""
    from dra_driver.sandbox import reports

    gpus = reports.hardware(SandboxPaths(directory))
    rows = [
        [
            *(gpu[key] for key in ("node", "index", "model", "health")),
            "on" if gpu["migMode"] else "off",
            *(gpu[key] for key in ("computeMode", "timeSlice", "mpsDaemons")),
            " ".join(f"{partition['profile']}@{partition['start']}" for partition in gpu["partitions"]),
        ]
        for gpu in gpus
    ]
    header = ["NODE", "GPU", "MODEL", "HEALTH", "MIG", "COMPUTE MODE", "TIME SLICE", "MPS DAEMONS", "PARTITIONS"]
    show(output, gpus, header, rows)


@app.command()
def pods(*, directory: _Dir, output: Output = "table") -> None:
    """Show what each container of a running pod was given."""
    from dra_driver.sandbox import reports

    containers = reports.containers(SandboxPaths(directory))
    rows = [
        [
            *(each[key] for key in ("namespace", "pod", "container", "node")),
            ",".join(each["devices"]),
            ",".join(Path(path).name for path in each["deviceNodes"] if re.search(r"/nvidia(-cap)?[0-9]+$", path)),
            _mps(each["env"]),
        ]
        for each in containers
    ]
    show(output, containers, ["NAMESPACE", "POD", "CONTAINER", "NODE", "DEVICES", "OWN DEVICE NODES", "MPS"], rows)


@app.command()
def fault(
    node: Annotated[str, typer.Argument(metavar="NODE", help="Such as node-0.")],
    words: Annotated[
        list[str], typer.Argument(metavar="FAULT", help=f"{_FAULT_USAGE}. GPU is an index, gpu-N or a UUID.")
    ],
    *,
    directory: _Dir,
    instance: Annotated[int | None, typer.Option(metavar="ID", help="The GPU instance that an XID is about.")] = None,
) -> None:
    """Kill a node's plugin, reboot the node, replace NVIDIA's driver, or make a GPU or the fabric fail or recover."""
    from dra_driver.sandbox.faults import NodeFaults

    verb, *arguments = words
    if verb not in _FAULTS:
        raise DriverError(f"there is no fault {quote(verb)}; choose from {_FAULT_USAGE}")
    if len(arguments) != len(_FAULTS[verb]):
        wanted = " ".join(_FAULTS[verb]) or "no arguments"
        raise DriverError(f"{verb} takes {wanted}, but got {quote(' '.join(arguments)) if arguments else 'nothing'}")
    if instance is not None and verb != "xid":
        raise DriverError(f"--instance is only for xid, not for {verb}")
    if verb == "xid" and not re.fullmatch(r"[1-9][0-9]{0,2}", arguments[1]):
        raise DriverError(f"an XID is a number from 1 to 999, not {quote(arguments[1])}")
    faults = NodeFaults(SandboxPaths(directory), node)
    if verb == "xid":
        print(faults.xid(arguments[0], int(arguments[1]), instance))
    else:
        print(getattr(faults, verb.replace("-", "_"))(*arguments))


def simulate_gpus(
    gpus: Annotated[str, typer.Argument(help="Such as h100:2,a100-40+mig:1.")],
    *,
    driver_root: Annotated[Path, typer.Option(help="The directory to make.")],
    node_name: Annotated[str, typer.Option(envvar="NODE_NAME", help="The GPUs' UUIDs follow from it.")],
) -> None:
    """Make a driver root with simulated GPUs on a real node. Needs root. Changes nothing if it is there already."""
    from dra_driver.sandbox.driver_root import install_on_node
    from dra_driver.sandbox.models import parse_gpus

    made = install_on_node(driver_root, parse_gpus(gpus), seed=node_name)
    print(f"{'Made' if made else 'Kept'} the simulated GPUs {gpus} in {driver_root}")


def _mps(env: dict[str, str]) -> str:
    """A client of a pool's daemon carries its own limits."""
    memory = env.get("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
    threads = env.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
    limits = ",".join(filter(None, [memory and memory.partition("=")[2], threads and f"{threads}%"]))
    return limits or ("yes" if "CUDA_MPS_PIPE_DIRECTORY" in env else "")
