"""Starting a process that lasts, without what it never uses."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Taken up if they are installed: by structlog for coloured tracebacks, and by grpc to compile .proto files.
_OPTIONAL = ("rich", "grpc_tools")


@contextmanager
def lean_imports() -> Iterator[None]:
    """What is imported stays for good, so the collector need not look at it now or later."""
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
