import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.base import units
from facejob.base.errors import FacejobError


@given(st.integers(1, 3599))
def test_durations_read_back(seconds):
    assert units.parse_duration(units.duration(seconds), "it") == seconds


@pytest.mark.parametrize("text", ["30", "", "m", "-5m", "1e9s", "5 months", "400d", "1,5h", "10ms"])
def test_doubtful_durations_are_refused(text):
    with pytest.raises(FacejobError):
        units.parse_duration(text, "it")
