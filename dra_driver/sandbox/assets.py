"""What the package's build puts beside the sandbox: the compiled simulator and the driver's manifests."""

from pathlib import Path

from dra_driver.model.errors import DriverError


def asset(name: str) -> Path:
    path = Path(__file__).with_name("built") / name
    if not path.exists():
        raise DriverError(f"{path} has not been built; run `make` in the checkout, or install the package again")
    return path
