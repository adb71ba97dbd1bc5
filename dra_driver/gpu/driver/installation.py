"""Finding the libraries, programs and other files of the installed driver."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from dra_driver.gpu.driver.root import NVML_LIBRARY, DriverRoot
from dra_driver.gpu.driver.toolkit import find_toolkit
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.driver_files import DriverFiles, File, Library
from dra_driver.system.caches import Scan

_PROGRAMS = (
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
    "nvidia-xconfig",
)
# By the directory in which a container's loaders look for them.
_CONFIGS = {
    "/usr/share": (
        "glvnd/egl_vendor.d/10_nvidia.json",
        "egl/egl_external_platform.d/09_nvidia_wayland2.json",
        "egl/egl_external_platform.d/10_nvidia_wayland.json",
        "egl/egl_external_platform.d/15_nvidia_gbm.json",
        "egl/egl_external_platform.d/20_nvidia_xcb.json",
        "egl/egl_external_platform.d/20_nvidia_xlib.json",
        "nvidia/nvoptix.bin",
        "X11/xorg.conf.d/10-nvidia.conf",
        "X11/xorg.conf.d/nvidia-drm-outputclass.conf",
    ),
    "/etc": (
        "OpenCL/vendors/nvidia.icd",
        "vulkan/icd.d/nvidia_icd.json",
        f"vulkan/icd.d/nvidia_icd.{platform.machine()}.json",
        "vulkan/icd.d/nvidia_layers.json",
        "vulkan/implicit_layer.d/nvidia_layers.json",
    ),
}
_CONFIG_DIRECTORIES = ("/etc", "/usr/local/share", "/usr/share", "/", "/share")
_FIRMWARE_DIRECTORIES = ("/lib/firmware/updates", "/lib/firmware", "/usr/lib/firmware", "/firmware")
_SOCKETS = ("nvidia-persistenced/socket", "nvidia-fabricmanager/socket")
_XORG_DIRECTORIES = (
    "nvidia/xorg",
    *(f"xorg/modules/{up}{kind}" for up in ("", "updates/") for kind in ("drivers", "extensions")),
)
# These come with the driver but have version numbers of their own.
_OWN_VERSION = re.compile(r"libnvidia-egl-[a-z0-9]+\.so(\.[0-9]+){3}|libnvidia-nvvm70\.so(\.[0-9]+)+")
# Names that programs load, and that no link beside the library need give. libGLX_indirect.so.0 is not among them:
# in an image with Mesa it is a link, so a mount there would cover Mesa's library.
_EXTRA_NAMES = {
    "libcuda": ("libcuda.so.1", "libcuda.so"),
    "libnvidia-opticalflow": ("libnvidia-opticalflow.so",),
    "libnvidia-allocator": ("gbm/nvidia-drm_gbm.so",),
    "libnvidia-vulkan-producer": ("libnvidia-vulkan-producer.so",),
}


class Installation:
    def __init__(self, root: DriverRoot, hook: str | None = None) -> None:
        """`hook` is the host's path of nvidia-cdi-hook, for a toolkit that is in no usual place."""
        self._root = root
        self._hook = hook
        self._files = Scan(lambda note: Installation(replace(root, note=note), hook)._find_files())

    def files(self) -> DriverFiles:
        """Cached until a directory that holds or could hold one of them changes."""
        return self._files.result()

    def libraries(self) -> tuple[tuple[PurePosixPath, tuple[str, ...]], ...]:
        """Each library's path inside the root, and its names."""
        nvml = self._root.nvml_library()
        found = dict[PurePosixPath, set[str]]()
        for directory in dict.fromkeys([self._root.library_directory(), nvml.parent]):
            for prefix in ("", "vdpau/"):
                for path, name in self._scan(directory / prefix, _version_of(nvml)):
                    found.setdefault(path, set()).update([prefix + name, prefix + path.name])
                    found[path].update(_EXTRA_NAMES.get(path.name.partition(".so")[0], ()))
        return tuple((path, tuple(sorted(names))) for path, names in sorted(found.items()))

    def link_libraries(self, directory: Path) -> None:
        """Recreates `directory` with links to the driver's libraries only. Their real directory also has libc."""
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        links = {name: path for path, names in self.libraries() for name in names if "/" not in name}
        for name, path in links.items():
            (directory / name).symlink_to(self._root.local(path))

    def _scan(self, directory: PurePosixPath, version: str) -> Iterator[tuple[PurePosixPath, str]]:
        if not (resolved := self._root.resolve(directory)):
            return
        self._root.note(str(self._root.local(resolved)))
        for name in os.listdir(self._root.local(resolved)):
            likely = name.endswith(f".so.{version}") or re.search(r"^lib.*(nv|cuda).*\.so(\.[0-9]+)*$", name)
            path = self._root.resolve(resolved / name) if likely else None
            if path and (path.name.endswith(f".so.{version}") or _OWN_VERSION.fullmatch(path.name)):
                yield path, name

    def _find_files(self) -> DriverFiles:
        root = self._root
        libraries = tuple(Library(root.on_host(path), names) for path, names in self.libraries())
        if not any("libcuda.so.1" in library.names for library in libraries):
            raise DriverError(
                f"the driver under {root.host_path} has {NVML_LIBRARY} but no libcuda of the same version; "
                "wait for its installation to finish, or install its CUDA library"
            )
        version = _version_of(root.nvml_library())
        wanted = [(root.find_program(name), f"/usr/bin/{name}") for name in _PROGRAMS]
        for directory, names in _CONFIGS.items():
            wanted += [(root.find(name, _CONFIG_DIRECTORIES), f"{directory}/{name}") for name in names]
        wanted += [*self._firmware(version), *self._xorg_modules(version)]
        sockets = [(root.find(name, ("/run", "/var/run")), f"/run/{name}") for name in _SOCKETS]
        return DriverFiles(
            machine=platform.machine(),
            version=version,
            libraries=libraries,
            files=tuple(File(root.on_host(path), target) for path, target in wanted if path),
            sockets=tuple(File(root.on_host(path), target) for path, target in sockets if path),
            toolkit=find_toolkit(root, self._hook),
            shell=self._shell(),
        )

    def _shell(self) -> str | None:
        """/bin/sh, if it is known to run any script: on a hardened host it may be a restricted shell."""
        program = self._root.of_host().resolve("/bin/sh")
        return "/bin/sh" if program and program.name in ("bash", "dash", "busybox") else None

    def _firmware(self, version: str) -> Iterator[tuple[PurePosixPath | None, str]]:
        root = self._root
        if directory := root.find(f"nvidia/{version}", _FIRMWARE_DIRECTORIES):
            root.note(str(root.local(directory)))
            for name in sorted(path.name for path in root.local(directory).glob("gsp*.bin")):
                yield root.resolve(directory / name), f"/lib/firmware/nvidia/{version}/{name}"

    def _xorg_modules(self, version: str) -> Iterator[tuple[PurePosixPath | None, str]]:
        """At the paths that they have in the root, since the driver's xorg.conf.d file names those."""
        parents = dict.fromkeys([str(self._root.library_directory()), "/usr/lib", "/usr/lib64"])
        directories = [f"{parent}/{each}" for parent in parents for each in _XORG_DIRECTORIES]
        glx = "libglxserver_nvidia.so"
        for names in (["nvidia_drv.so"], [f"{glx}.{version}", glx]):
            for directory in directories:
                if path := self._root.find(names[0], [directory]):
                    yield from ((path, f"{directory}/{name}") for name in names)
                    break


def _version_of(nvml: PurePosixPath) -> str:
    version = nvml.name.partition(".so.")[2]
    if "." not in version:
        raise DriverError(f"{nvml} should be a link to libnvidia-ml.so.<driver version>; reinstall the NVIDIA driver")
    return version
