"""Putting a recording's questions to the simulator."""

from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import models, parse_gpus
from tests.hardware.recording import differences, record


def replay(recording, directory):
    """Where the simulator answers differently. None if it does not have that model."""
    for key, model in models().items():
        if model["name"] == recording["model"]:
            install_driver(directory, parse_gpus(key), seed="replay")
            return differences(recording, record(directory, "gpu-0"))
    return None
