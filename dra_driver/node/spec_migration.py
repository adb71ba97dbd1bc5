"""Migrating the CDI specs that an earlier release wrote, which the runtime reads again for each new container."""

import json
from contextlib import suppress

from dra_driver.node.settings import Settings
from dra_driver.planning.cdi import cdi_kind, with_hook_env
from dra_driver.system.files import replace_file
from dra_driver.system.locks import Locks


def migrate_specs(settings: Settings) -> None:
    """Needs no GPU, so a plugin on standby does it too."""
    prefix = cdi_kind(settings.driver).replace("/", "-") + "_"
    locks = Locks(settings.state_directory / "locks")
    for path in settings.cdi_directory.glob(f"{prefix}*.json"):
        # No runtime uses a spec that is gone or damaged.
        with locks.hold([f"spec/{path.stem.removeprefix(prefix)}"]), suppress(FileNotFoundError, ValueError, KeyError):
            stored = json.loads(path.read_bytes())
            if (migrated := with_hook_env(stored)) != stored:
                replace_file(path, json.dumps(migrated))
