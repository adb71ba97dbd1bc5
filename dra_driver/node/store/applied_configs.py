"""Each GPU's applied config on disk, so that a restart or a reboot does not change it under its claims."""

from functools import lru_cache
from pathlib import Path

from dra_driver.model.state.applied_config import AppliedConfig
from dra_driver.system.files import read_file, replace_file
from dra_driver.system.logs import log


@lru_cache(32)
def _parsed(text: bytes) -> AppliedConfig:
    return AppliedConfig.model_validate_json(text)


class AppliedConfigStore:
    def __init__(self, state_directory: Path) -> None:
        self._directory = f"{state_directory}/terms"

    def load(self, uuid: str) -> AppliedConfig | None:
        """None also if it cannot be read. What the GPU's record holds is then still kept from being overbooked."""
        try:
            return _parsed(read_file(f"{self._directory}/{uuid}.json"))
        except (OSError, ValueError):
            return None

    def save(self, uuid: str, config: AppliedConfig) -> bool:
        """False on a disk that is full or failing."""
        text = config.model_dump_json(by_alias=True, exclude_none=True)
        try:
            Path(self._directory).mkdir(exist_ok=True)
            replace_file(f"{self._directory}/{uuid}.json", text, durable=True, mode=0o600)
        except OSError as error:
            log.error("cannot store a GPU's applied config", reason=str(error))
            return False
        return True
