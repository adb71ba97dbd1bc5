"""The plugin's own files, for `kubectl gpu bundle`. None is one that a tenant can write."""

import json

from dra_driver.node.config.settings import Settings
from dra_driver.system.serving.pages import Page

_PATTERNS = ("gpus/*.json", "terms/*.json", "faults/*.json", "detached/*.json", "resets/*.json", "limiter-checks.json")


def state_page(settings: Settings) -> Page:
    state = settings.state_directory
    paths = {f"state/{path.relative_to(state)}": path for pattern in _PATTERNS for path in state.glob(pattern)}
    paths |= {f"cdi/{path.name}": path for path in settings.cdi_directory.glob(f"*{settings.driver}*")}
    files = {}
    missing = {}
    for name, path in paths.items():
        try:
            files[name] = path.read_text(errors="replace")
        except FileNotFoundError:  # its claim has just ended
            continue
        except OSError as error:
            missing[name] = error.strerror
    return Page(json.dumps({"files": files, "missing": missing}).encode(), "application/json")
