"""Migrating the CDI specs that an earlier release wrote, which the runtime reads again for each new container."""

import json
from contextlib import suppress
from functools import cache

from dra_driver.gpu.driver.toolkit import find_toolkit
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.driver_files import Toolkit
from dra_driver.node.config.settings import Settings
from dra_driver.planning.prepare.cdi import cdi_kind, with_hook_env, without_flawed_hooks
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.files import replace_file


def migrate_specs(settings: Settings) -> None:
    """Needs no GPU, so a plugin on standby does it too."""

    @cache
    def toolkit_of(hook: str) -> Toolkit | None:
        with suppress(DriverError):  # the next start asks again
            return find_toolkit(settings.driver_roots.candidates[-1].of_host(), hook)
        return None

    prefix = cdi_kind(settings.driver).replace("/", "-") + "_"
    locks = Locks(settings.state_directory / "locks")
    for path in settings.cdi_directory.glob(f"{prefix}*.json"):
        # No runtime uses a spec that is gone or damaged.
        with locks.hold([f"spec/{path.stem.removeprefix(prefix)}"]), suppress(FileNotFoundError, ValueError, KeyError):
            stored = json.loads(path.read_bytes())
            migrated = with_hook_env(stored)
            hooks = migrated["containerEdits"].get("hooks")
            if toolkit := toolkit_of(hooks[0]["path"]) if hooks else None:
                migrated = without_flawed_hooks(migrated, toolkit)
            if migrated != stored:
                replace_file(path, json.dumps(migrated))
