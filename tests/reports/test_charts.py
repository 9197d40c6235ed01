from hypothesis import given
from hypothesis import strategies as st

from facejob.reports.charts import ticks

finite = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e290, max_value=1e290)


@given(finite, finite)
def test_ticks_enclose_their_range(one, other):
    low, high = sorted([one, other])
    found = ticks(low, high)
    slack = (found[-1] - found[0]) * 1e-6
    assert found[0] - slack <= low and high <= found[-1] + slack and slack > 0 and len(found) <= 9
