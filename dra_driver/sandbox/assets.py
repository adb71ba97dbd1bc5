"""What the package's build puts beside the sandbox: the compiled simulator and the driver's manifests."""

from pathlib import Path

from dra_driver.system.built import built_beside


def asset(name: str) -> Path:
    return built_beside(__file__, name)
