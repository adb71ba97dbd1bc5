import pytest

from dra_driver.model.common.names import TRANSLATE_LABEL


@pytest.fixture
def cluster(sandbox):
    """The module's sandbox, with its default namespace opted in. Nothing may be left when a test's pods have gone."""
    before = sandbox.hardware()
    sandbox.kubectl("label", "--overwrite", "namespace", "default", f"{TRANSLATE_LABEL}=true")
    yield sandbox
    sandbox.clear()
    assert (sandbox.hardware(), sandbox.leftovers()) == (before, [])
