from hypothesis import given
from hypothesis import strategies as st

from facejob.metrics.files import parse_metrics, parse_series


@given(st.binary(max_size=40) | st.sampled_from([b'{"a": "\\ud800"}', b"[" * 100_000, b'{"a": 1e999, "b": NaN}']))
def test_any_metrics_file_is_read_or_refused(data):
    try:
        assert isinstance(parse_metrics(data), dict)
    except ValueError:
        assert all(isinstance(row, dict) for row in parse_series(data))
