"""Whether the host's containerd reads CDI specs."""

import tomllib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_CONFIG = "etc/containerd/config.toml"
_parsed = lru_cache(16)(tomllib.loads)


def containerd_enables_cdi(host: Path) -> bool | None:
    """None if config.toml and its imports do not say. `host` is where this process sees the host's root."""
    enabled = None
    with suppress(OSError, ValueError, TypeError, AttributeError, NotImplementedError):
        main = _parsed((host / _CONFIG).read_text())
        patterns = (str(Path("/", _CONFIG).parent / each).lstrip("/") for each in main.get("imports", ()))
        imported = [_parsed(path.read_text()) for each in patterns for path in sorted(host.glob(each))]
        for plugin in (each for config in (main, *imported) for each in config.get("plugins", {}).values()):
            enabled = plugin.get("enable_cdi", enabled)
    return enabled if isinstance(enabled, bool) else None
