"""The version of whichever package has installed this code."""

from importlib.metadata import distributions

_PACKAGES = ("gpu-dra-driver", "kubectl-gpu")


def installed_version() -> str:
    return next((each.version for name in _PACKAGES for each in distributions(name=name)), "unknown")
