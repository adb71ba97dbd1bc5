import pytest

from tests.support.release import unpack_first_release


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The first release's source tree."""
    return unpack_first_release(tmp_path_factory.mktemp("released"))
