"""The files that the build compiles from native/, and C declarations for cffi."""

import threading
from functools import cache
from pathlib import Path
from typing import Any

from dra_driver.model.common.errors import DriverError

_lock = threading.Lock()


def built_beside(module_file: str, name: str) -> Path:
    path = Path(module_file).with_name("built") / name
    if not path.exists():
        raise DriverError(f"{path} has not been built; run `make` in the checkout, or install the package again")
    return path


def declared(source: str) -> Any:
    """One FFI for each source, since the types of two do not mix. The parser is large, so it is imported late."""
    with _lock:
        return _parsed(source)


@cache
def _parsed(source: str) -> Any:
    from cffi import FFI

    ffi = FFI()
    ffi.cdef(source)
    return ffi
