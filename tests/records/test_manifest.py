import pytest

from facejob.base.errors import FacejobError
from facejob.records.manifest import Manifest


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(FacejobError, match="newer facejob"):
        Manifest.parse(b'{"format": 3, "files": "other"}', "it")
