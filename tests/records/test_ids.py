from hypothesis import given
from hypothesis import strategies as st

from facejob.records.ids import next_run_id, spell


@given(st.integers(0, 2**50 - 2))
def test_the_next_id(number):
    assert next_run_id(spell(number, 10)) == spell(number + 1, 10)
