"""Files that a reader sees whole or not at all."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path


def _draft_of(path: Path | str) -> str:
    directory, slash, name = str(path).rpartition("/")
    return f"{directory}{slash}.{name}.draft"


def read_file(path: Path | str) -> bytes:
    """With fewer system calls than `Path.read_bytes`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(partial(os.read, descriptor, 1 << 16), b""))
    finally:
        os.close(descriptor)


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
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        try:
            os.fchmod(descriptor, mode)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if durable:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(draft, path)
    except OSError:
        discard_draft(path)
        raise
    if durable:
        directory = os.open(os.path.dirname(draft) or ".", os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
