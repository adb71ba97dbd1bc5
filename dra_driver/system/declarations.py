"""C declarations for cffi, parsed when they are first needed: the parser is slow to import, and large."""

import threading
from functools import cache
from typing import Any

_lock = threading.Lock()


def declared(source: str) -> Any:
    """One FFI for each source, since the types of two do not mix."""
    with _lock:
        return _parsed(source)


@cache
def _parsed(source: str) -> Any:
    from cffi import FFI

    ffi = FFI()
    ffi.cdef(source)
    return ffi
