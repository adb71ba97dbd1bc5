"""Whether the host's containerd reads CDI specs."""

import tomllib
from contextlib import suppress
from pathlib import Path

_CONFIG = "etc/containerd/config.toml"


def containerd_enables_cdi(host: Path) -> bool | None:
    """None unless its usual configuration says. `host` is where this process sees the host's root."""
    enabled = None
    with suppress(OSError, ValueError, TypeError, AttributeError, NotImplementedError):
        main = tomllib.loads((host / _CONFIG).read_text())
        patterns = (str(Path("/", _CONFIG).parent / each).lstrip("/") for each in main.get("imports", ()))
        imported = [tomllib.loads(path.read_text()) for each in patterns for path in sorted(host.glob(each))]
        for plugin in (each for config in (main, *imported) for each in config.get("plugins", {}).values()):
            enabled = plugin.get("enable_cdi", enabled)
    return enabled if isinstance(enabled, bool) else None
