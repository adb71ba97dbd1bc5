"""GPU records on disk, without a plugin."""

from types import SimpleNamespace

from dra_driver.node.store.records import RecordStore


def record_store(directory):
    roots = SimpleNamespace(boot_id=lambda: "boot")
    settings = SimpleNamespace(state_directory=directory, spare_directory=directory / "spares", driver_roots=roots)
    return RecordStore(settings)
