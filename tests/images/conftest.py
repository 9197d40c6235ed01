import pytest

from tests.rigs.packages import Packages


@pytest.fixture
def packages(tmp_path):
    with Packages(tmp_path) as servers:
        yield servers
