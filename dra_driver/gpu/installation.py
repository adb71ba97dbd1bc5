"""Finding the libraries, programs and other files of the installed driver."""

import os
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from dra_driver.gpu.driver_root import NVML_LIBRARY, DriverRoot
from dra_driver.model.driver_files import DriverFiles, File, Library
from dra_driver.model.errors import DriverError
from dra_driver.system.scans import Scan

_PROGRAMS = (
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
)
_GRAPHICS_CONFIGS = (
    "glvnd/egl_vendor.d/10_nvidia.json",
    "egl/egl_external_platform.d/10_nvidia_wayland.json",
    "egl/egl_external_platform.d/15_nvidia_gbm.json",
    "vulkan/icd.d/nvidia_icd.json",
    f"vulkan/icd.d/nvidia_icd.{platform.machine()}.json",
    "vulkan/implicit_layer.d/nvidia_layers.json",
    "nvidia/nvoptix.bin",
)
_CONFIG_DIRECTORIES = ("/etc", "/usr/local/share", "/usr/share", "/")
_SOCKETS = ("/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket")
_HOOK_DIRECTORIES = ("/usr/bin", "/usr/local/bin", "/usr/local/nvidia/toolkit", "/bin")
# These come with the driver but have version numbers of their own.
_EGL_PLATFORM = re.compile(r"libnvidia-egl-[a-z0-9]+\.so(\.[0-9]+){3}")
# Names that programs load, and that no link beside the library gives.
_EXTRA_NAMES = {
    "libcuda": ("libcuda.so.1", "libcuda.so"),
    "libnvidia-opticalflow": ("libnvidia-opticalflow.so",),
    "libnvidia-allocator": ("gbm/nvidia-drm_gbm.so",),
    "libGLX_nvidia": ("libGLX_indirect.so.0",),
}


class Installation:
    def __init__(self, root: DriverRoot, hook: str | None = None) -> None:
        """`hook` is the host's path of nvidia-cdi-hook, for a toolkit that is not under the driver root."""
        self._root = root
        self._hook = hook
        self._files = Scan(lambda note: Installation(replace(root, note=note), hook)._find_files())

    def files(self) -> DriverFiles:
        """Sought again whenever a directory that they are or could be in has changed."""
        return self._files.result()

    def libraries(self) -> tuple[tuple[PurePosixPath, tuple[str, ...]], ...]:
        """Each library's path inside the root, and its names."""
        nvml, found = self._root.nvml_library(), dict[PurePosixPath, set[str]]()
        for directory in dict.fromkeys([self._root.library_directory(), nvml.parent]):
            for prefix in ("", "vdpau/"):
                for path, name in self._scan(directory / prefix, _version_of(nvml)):
                    found.setdefault(path, set()).update([prefix + name, prefix + path.name])
                    found[path].update(_EXTRA_NAMES.get(path.name.partition(".so")[0], ()))
        return tuple((path, tuple(sorted(names))) for path, names in sorted(found.items()))

    def _scan(self, directory: PurePosixPath, version: str) -> Iterator[tuple[PurePosixPath, str]]:
        if not (resolved := self._root.resolve(directory)):
            return
        self._root.note(str(self._root.local(resolved)))
        for name in os.listdir(self._root.local(resolved)):
            likely = name.endswith(f".so.{version}") or re.search(r"(nv|cuda).*\.so\.[0-9]+$", name)
            path = self._root.resolve(resolved / name) if likely else None
            if path and (path.name.endswith(f".so.{version}") or _EGL_PLATFORM.fullmatch(path.name)):
                yield path, name

    def _find_files(self) -> DriverFiles:
        root = self._root
        libraries = tuple(Library(root.on_host(path), names) for path, names in self.libraries())
        if not any("libcuda.so.1" in library.names for library in libraries):
            raise DriverError(
                f"the driver under {root.host_path} has {NVML_LIBRARY} but no libcuda of the same version; "
                "wait for its installation to finish, or install its CUDA library"
            )
        wanted = [(root.find_program(name), f"/usr/bin/{name}") for name in _PROGRAMS]
        wanted += [(root.find(name, _CONFIG_DIRECTORIES), f"/usr/share/{name}") for name in _GRAPHICS_CONFIGS]
        firmware = f"/lib/firmware/nvidia/{_version_of(root.nvml_library())}"
        if directory := root.resolve(firmware):
            root.note(str(root.local(directory)))
            names = sorted(path.name for path in root.local(directory).glob("gsp*.bin"))
            wanted += [(root.resolve(directory / name), f"{firmware}/{name}") for name in names]
        hook = root.find("nvidia-cdi-hook", _HOOK_DIRECTORIES) or root.find("nvidia-ctk", _HOOK_DIRECTORIES)
        return DriverFiles(
            machine=platform.machine(),
            libraries=libraries,
            files=tuple(File(root.on_host(path), target) for path, target in wanted if path),
            sockets=tuple(File(root.on_host(path), name) for name in _SOCKETS if (path := root.resolve(name))),
            hook=self._hook or (root.on_host(hook) if hook else None),
        )


def _version_of(nvml: PurePosixPath) -> str:
    version = nvml.name.partition(".so.")[2]
    if "." not in version:
        raise DriverError(f"{nvml} should be a link to libnvidia-ml.so.<driver version>; reinstall the NVIDIA driver")
    return version
