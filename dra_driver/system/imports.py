"""Starting a long-running process without the modules that it does not use."""

import gc
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

# Taken up if they are installed: by structlog for coloured tracebacks, and by grpc to compile .proto files.
_OPTIONAL = ("rich", "grpc_tools")
# The kubernetes package imports these, at 50 ms and 7 MiB. Only the renewal of an OIDC token calls any of them.
_DEFERRED = (
    "requests_oauthlib",
    "oauthlib.oauth2",
    "kubernetes.dynamic",
    "kubernetes.stream",
    "kubernetes.client.api_client",
)


class _DeferredModule(ModuleType):
    """A function or class that is taken from it imports the real module when it is called."""

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: pkgutil.resolve_name(f"{self.__name__}:{name}")(*args, **kwargs)  # noqa: PLW0108


@contextmanager
def lean_imports() -> Iterator[None]:
    """What is imported stays for good, so the garbage collector need not look at it now or later."""
    stand_ins = dict.fromkeys(_OPTIONAL) | {name: _DeferredModule(name) for name in _DEFERRED}
    hidden = {name: stand_in for name, stand_in in stand_ins.items() if name not in sys.modules}
    sys.modules.update(hidden)  # type: ignore[arg-type]  # None makes an import fail
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
