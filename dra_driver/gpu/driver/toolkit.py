"""Finding the hook of NVIDIA's container toolkit, which a node need not have."""

import os
import re
import subprocess
from functools import lru_cache
from pathlib import Path, PurePosixPath

from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.driver_files import Toolkit
from dra_driver.planning.prepare.cdi import HOOKS
from dra_driver.system.logs import log

_PROGRAMS = ("nvidia-cdi-hook", "nvidia-ctk")
_DIRECTORIES = ("/usr/local/nvidia/toolkit", "/usr/bin", "/usr/local/bin", "/bin")  # the first is the GPU Operator's
_TIMEOUT_SECONDS = 5


def find_toolkit(root: DriverRoot, hook: str | None = None) -> Toolkit | None:
    """The toolkit whose hook is at `hook` on the host. By default, the newest under the driver root or on the host."""
    host = root.of_host()
    usual = (f"{directory}/{program}" for program in _PROGRAMS for directory in _DIRECTORIES)
    places = [(host, hook)] if hook else [(where, path) for path in usual for where in (root, host)]
    # Ubuntu's ldconfig is a script around the real one, which cannot run in a container's root.
    ldconfig = host.find_program("ldconfig.real") or host.find_program("ldconfig")
    found = []
    for where, path in places:
        program = where.resolve(path)
        version = _version(where, program) if program else None
        if program and version:
            found.append(Toolkit(where.on_host(program), version, str(ldconfig) if ldconfig else None))
        elif hook and not program:
            log.warning("cannot use NVIDIA's CDI hook", hook=hook, reason="the host has no such file")
    return max(found, key=lambda toolkit: toolkit.version, default=None)


def _version(root: DriverRoot, program: PurePosixPath) -> tuple[int, ...] | None:
    # The GPU Operator wraps a program in a script that names it by its path on the host.
    local = root.local(root.resolve(f"{program}.real") or program)
    root.note(str(local))  # which its installer may still be writing
    status = os.stat(local)
    return _ask_version(local, status.st_ino, status.st_ctime_ns)


@lru_cache(16)
def _ask_version(program: Path, *_identity: int) -> tuple[int, ...] | None:
    """`_identity` is part of the cache's key, so a program that was replaced is asked again."""
    try:
        command = [str(program), "--version"]
        output = subprocess.check_output(command, env={}, text=True, errors="replace", timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        # Not remembered, or one busy moment would leave the node without hooks.
        raise DriverError(f"NVIDIA's CDI hook does not tell its version in time: check that {program} runs") from None
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("cannot use NVIDIA's CDI hook", hook=str(program), reason=str(error))
        return None
    if not (match := re.search(r"version v?([0-9]+)\.([0-9]+)\.([0-9]+)([-~]rc)?", output)):
        log.warning("cannot use NVIDIA's CDI hook", hook=str(program), reason="it does not tell its version")
        return None
    major, minor, patch = map(int, match.groups()[:3])
    version = (major, minor, patch - 1 if match[4] else patch)  # a release candidate comes before its release
    if unused := [name for name, oldest in HOOKS.items() if version < oldest]:
        log.warning("NVIDIA's container toolkit is too old for some hooks", hook=str(program), unused=unused)
    return version
