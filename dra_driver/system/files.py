"""Files that a reader sees whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar, cast

from pydantic import BaseModel

_Model = TypeVar("_Model", bound=BaseModel)


def _draft_of(path: Path | str) -> str:
    directory, slash, name = str(path).rpartition("/")
    return f"{directory}{slash}.{name}.draft"


@contextmanager
def opened(path: Path | str, flags: int, mode: int = 0o600) -> Iterator[int]:
    descriptor = os.open(path, flags, mode)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_file(path: Path | str) -> bytes:
    """With fewer system calls than `Path.read_bytes`."""
    with opened(path, os.O_RDONLY) as descriptor:
        return b"".join(iter(partial(os.read, descriptor, 1 << 16), b""))


def discard_draft(path: Path | str) -> None:
    """What a writer that was killed has left of its new version."""
    with suppress(FileNotFoundError):
        os.unlink(_draft_of(path))


def remove_file(path: Path | str) -> None:
    discard_draft(path)
    with suppress(FileNotFoundError):
        os.unlink(path)


def replace_file(path: Path | str, content: str | bytes, *, durable: bool = False, mode: int = 0o644) -> None:
    """Callers serialise their writes to one path. `durable` also survives a loss of power."""
    draft = _draft_of(path)
    rest = content.encode() if isinstance(content, str) else content
    try:
        with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode) as descriptor:
            os.fchmod(descriptor, mode)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if durable:
                os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        discard_draft(path)
        raise
    if durable:
        with opened(os.path.dirname(draft) or ".", os.O_RDONLY | os.O_DIRECTORY) as directory:
            os.fsync(directory)


def read_model(model: type[_Model], path: Path | str) -> _Model | None:
    """None if the file is missing or damaged. Text that has been parsed lately is not parsed again."""
    with suppress(OSError, ValueError):
        return cast(_Model, _parsed(model, read_file(path)))
    return None


@lru_cache(64)
def _parsed(model: type[BaseModel], text: bytes) -> BaseModel:
    return model.model_validate_json(text)
