"""The files that building the package puts beside its modules."""

from pathlib import Path

from dra_driver.model.common.errors import DriverError


def built_beside(module_file: str, name: str) -> Path:
    path = Path(module_file).with_name("built") / name
    if not path.exists():
        raise DriverError(f"{path} has not been built; run `make` in the checkout, or install the package again")
    return path
