"""Each GPU's applied config on disk, so that a restart or a reboot does not change it under its claims."""

from pathlib import Path

from dra_driver.model.state.applied_config import AppliedConfig
from dra_driver.system.files import read_model, replace_file
from dra_driver.system.logs import log


class AppliedConfigStore:
    def __init__(self, state_directory: Path) -> None:
        self._directory = f"{state_directory}/terms"

    def load(self, uuid: str) -> AppliedConfig | None:
        """None also if it cannot be read. What the GPU's record holds is then still kept from being overbooked."""
        return read_model(AppliedConfig, f"{self._directory}/{uuid}.json")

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
