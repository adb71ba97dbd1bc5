"""Files that a reader sees whole or not at all."""

import os
from pathlib import Path


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def discard_draft(path: Path) -> None:
    """What a writer that was killed has left of its new version."""
    _draft_of(path).unlink(missing_ok=True)


def remove_file(path: Path) -> None:
    discard_draft(path)
    path.unlink(missing_ok=True)


def replace_file(path: Path, content: str | bytes, *, durable: bool = False, mode: int = 0o644) -> None:
    """Callers serialise their writes to one path. `durable` also survives a loss of power."""
    draft = _draft_of(path)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        directory = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
