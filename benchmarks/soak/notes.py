"""The soak's own logs, to be read beside those of the sandbox."""

import time
from pathlib import Path


def note(log: Path, line: str) -> None:
    with log.open("a") as file:
        print(time.strftime("%H:%M:%S", time.gmtime()), line, file=file)
