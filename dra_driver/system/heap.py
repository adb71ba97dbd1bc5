"""Keeping glibc's heap from growing under many short threads. Other C libraries need neither call."""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def use_one_arena() -> None:
    """Call before starting threads. By default there are eight for each core, and each keeps its own high water."""
    with suppress(AttributeError):
        _libc.mallopt(_M_ARENA_MAX, 1)


def return_free_pages() -> None:
    with suppress(AttributeError):
        _libc.malloc_trim(0)
