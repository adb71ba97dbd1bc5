"""The CDI spec that puts a claim's devices into its containers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from dra_driver.model.hardware.driver_files import DeviceNode, DriverFiles, Toolkit
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.kube.claim import Result
from dra_driver.model.state.record import Limits

CDI_VERSION = "0.5.0"  # the oldest with hostPath on device nodes; containerd 1.7 reads it
MPS_PIPE_DIRECTORY = "/tmp/nvidia-mps"
LIMITER_DIRECTORY = "/usr/lib/gpu-dra-driver"
LIMITER_LIBRARY = "libgpu-limiter.so"
PRELOAD_HOOK = "preload-hook"
PRELOAD_LISTS = ("/etc/ld.so.preload", "/etc/ld-nix.so.preload")  # Nix's glibc reads only the second

# Under runc 1.2 and older, a hook with no `env` runs as root with the container's LD_PRELOAD: CVE-2025-23266.
_HOOK_ENV = ["NVIDIA_CTK_DEBUG=false"]
# Each hook, in the order in which they must run, and the oldest toolkit that has it with no known flaw. In an older
# one an image can reach the host through update-ldcache (CVE-2025-23267) or enable-cuda-compat (CVE-2026-24260).
HOOKS = {
    "enable-cuda-compat": (1, 19, 1),
    "update-ldcache": (1, 17, 8),
    "disable-device-node-modification": (1, 18, 0),
    "update-application-profile": (1, 20, 0),
}
_READ_ONLY = ["ro", "nosuid", "nodev", "rbind", "rprivate"]
_WRITABLE = ["rw", "nosuid", "nodev", "rbind", "rprivate"]
_DATA = ["nosuid", "nodev", "noexec", "rbind", "rprivate"]


@dataclass(frozen=True)
class MpsMounts:
    client_directory: str
    shm_directory: str
    client_limits: Limits | None = None


@dataclass(frozen=True)
class LimiterMounts:
    directory: str
    """On the host. It is laid out as LIMITER_DIRECTORY is, but has every claim's shares."""
    tenant: str
    ledger: str
    """On the host."""


@dataclass(frozen=True)
class ContainerDevice:
    """What a container gets with one device."""

    result: Result
    gpu: Gpu
    nodes: tuple[DeviceNode, ...]
    mps: MpsMounts | None = None
    limiter: LimiterMounts | None = None


def cdi_kind(driver: str) -> str:
    return f"k8s.{driver}/claim"


def cdi_name(claim_uid: str, label: str) -> str:
    return f"{claim_uid}-{label}"


def cdi_spec(
    driver: str,
    claim_uid: str,
    devices: Sequence[ContainerDevice],
    control_nodes: Sequence[DeviceNode],
    files: DriverFiles,
) -> dict[str, Any]:
    """No variable lists devices: the last claim's value would win in a container that uses several."""
    edits = {cdi_name(claim_uid, device.result.label): _device_edits(device, files.shell) for device in devices}
    cuda_compat = all(device.gpu.supports_forward_compatibility for device in devices)
    return {
        "cdiVersion": CDI_VERSION,
        "kind": cdi_kind(driver),
        "devices": [{"name": name, "containerEdits": each} for name, each in edits.items()],
        "containerEdits": _common_edits(tuple(control_nodes), files, cuda_compat),
    }


def with_device_nodes(spec: dict[str, Any], claim_uid: str, label: str, nodes: Sequence[DeviceNode]) -> dict[str, Any]:
    def corrected(entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"containerEdits": entry["containerEdits"] | {"deviceNodes": [_node(node) for node in nodes]}}

    name = cdi_name(claim_uid, label)
    return spec | {"devices": [corrected(entry) if entry["name"] == name else entry for entry in spec["devices"]]}


def _device_edits(device: ContainerDevice, shell: str | None) -> dict[str, Any]:
    edits: dict[str, Any] = {"deviceNodes": [_node(node) for node in device.nodes]}
    if device.mps:
        edits["env"] = [f"CUDA_MPS_PIPE_DIRECTORY={MPS_PIPE_DIRECTORY}", *_limit_variables(device.mps.client_limits)]
        edits["mounts"] = [
            _mount(device.mps.client_directory, MPS_PIPE_DIRECTORY, _READ_ONLY),
            _mount(device.mps.shm_directory, "/dev/shm", _WRITABLE),
        ]
    if device.limiter:
        edits["mounts"] = [*edits.get("mounts", ()), *_limiter_mounts(device.limiter)]
    if device.limiter and shell:
        edits["hooks"] = [preload_hook(device.limiter.directory, shell)]
    return edits


def preload_hook(directory: str, shell: str) -> dict[str, Any]:
    """Adds an image's own lists of libraries to preload to the limiter's, which hides them.

    A hook that fails stops its container, and a host may forbid running programs from `directory`. So a shell runs it.
    """
    command = [f"{directory}/{PRELOAD_HOOK}", f"{directory}/ld.so.preload", *PRELOAD_LISTS]
    return {
        "hookName": "createRuntime",
        "path": shell,
        "args": ["sh", "-c", '"$@"; exit 0', "sh", *command],
        "env": ["LC_ALL=C"],  # any variable keeps out the container's
    }


def _limiter_mounts(limiter: LimiterMounts) -> Iterator[dict[str, Any]]:
    """Unlike LD_PRELOAD, the loader's file outlasts a cleared environment, and musl does not read it."""
    yield from (_mount(f"{limiter.directory}/ld.so.preload", path, _READ_ONLY) for path in PRELOAD_LISTS)
    share = f"shares/{limiter.tenant}"
    for name in (LIMITER_LIBRARY, share):
        yield _mount(f"{limiter.directory}/{name}", f"{LIMITER_DIRECTORY}/{name}", _READ_ONLY)
    yield _mount(limiter.ledger, f"{LIMITER_DIRECTORY}/{share}/ledger", ["rw", *_DATA])


def _limit_variables(limits: Limits | None) -> Iterator[str]:
    """A client sees only its daemon's one device, as device 0."""
    if limits and limits.memory_mib:
        yield f"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0={limits.memory_mib}M"
    if limits and limits.thread_percentage:
        yield f"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE={limits.thread_percentage}"


@lru_cache(2)
def _common_edits(control_nodes: tuple[DeviceNode, ...], files: DriverFiles, cuda_compat: bool) -> dict[str, Any]:
    # The loader searches the first on Debian-like images and the second on Red Hat-like ones, even with no cache.
    directories = (f"/usr/lib/{files.machine}-linux-gnu", "/usr/lib64")
    edits: dict[str, Any] = {
        "env": [
            # `void` keeps NVIDIA's runtime from adding every GPU to an image that sets this to `all`.
            "NVIDIA_VISIBLE_DEVICES=void",
            f"NVIDIA_CTK_LIBCUDA_DIR={directories[0]}",
            # Triton otherwise asks `ldconfig -p`, which knows of libcuda only after a hook.
            f"TRITON_LIBCUDA_PATH={directories[0]}",
        ],
        "deviceNodes": [_node(node) for node in control_nodes],
        "mounts": list(_common_mounts(files, directories)),
    }
    if hooks := files.toolkit and _hooks(files.toolkit, directories, files.version if cuda_compat else None):
        edits["hooks"] = hooks
    return edits


def _hooks(toolkit: Toolkit, directories: Sequence[str], driver_version: str | None) -> list[dict[str, Any]]:
    """With `driver_version`, an image's forward-compatibility libraries are used if they are newer than that."""
    options: dict[str, list[str]] = {"disable-device-node-modification": [], "update-application-profile": []}
    if toolkit.ldconfig:
        folders = [argument for directory in directories for argument in ("--folder", directory)]
        options["update-ldcache"] = ["--ldconfig-path", toolkit.ldconfig, *folders]
        if driver_version:
            options["enable-cuda-compat"] = [f"--host-driver-version={driver_version}"]
    program = PurePosixPath(toolkit.hook).name
    command = [program, "hook"] if program == "nvidia-ctk" else [program]
    return [
        {
            "hookName": "createContainer",
            "path": toolkit.hook,
            "args": [*command, name, *options[name]],
            "env": _HOOK_ENV,
        }
        for name, oldest in HOOKS.items()
        if name in options and toolkit.version >= oldest
    ]


def with_hook_env(spec: dict[str, Any]) -> dict[str, Any]:
    """A stored spec, with an `env` for each hook that has none."""
    edits = spec["containerEdits"]
    if "hooks" not in edits:
        return spec
    return spec | {"containerEdits": edits | {"hooks": [{"env": _HOOK_ENV} | hook for hook in edits["hooks"]]}}


def without_flawed_hooks(spec: dict[str, Any], toolkit: Toolkit) -> dict[str, Any]:
    """A stored spec, without the hooks that this toolkit is too old for."""
    edits = spec["containerEdits"]
    flawed = {name for name, oldest in HOOKS.items() if toolkit.version < oldest}
    kept = [hook for hook in edits["hooks"] if flawed.isdisjoint(hook["args"])]
    if kept == edits["hooks"]:
        return spec
    variables = dict(each.split("=", 1) for each in edits["env"])
    variables["TRITON_LIBCUDA_PATH"] = variables["NVIDIA_CTK_LIBCUDA_DIR"]
    env = [f"{name}={value}" for name, value in variables.items()]
    return spec | {"containerEdits": edits | {"env": env, "hooks": kept}}


def _common_mounts(files: DriverFiles, directories: Sequence[str]) -> Iterator[dict[str, Any]]:
    for directory in directories:
        for library in files.libraries:
            yield from (_mount(library.host_path, f"{directory}/{name}", _READ_ONLY) for name in library.names)
    yield from (_mount(file.host_path, file.container_path, _READ_ONLY) for file in files.files)
    yield from (_mount(file.host_path, file.container_path, _DATA) for file in files.sockets)


def _mount(host_path: str, container_path: str, options: list[str]) -> dict[str, Any]:
    return {"hostPath": host_path, "containerPath": container_path, "options": options}


def _node(node: DeviceNode) -> dict[str, Any]:
    entry: dict[str, Any] = {"path": node.path}
    if node.host_path:
        entry["hostPath"] = node.host_path
    if node.numbers:
        mode = 0o444 if "/nvidia-caps/" in node.path else 0o666
        entry |= {"type": "c", "major": node.numbers[0], "minor": node.numbers[1], "fileMode": mode}
    return entry
