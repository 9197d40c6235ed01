from hypothesis import given
from hypothesis import strategies as st

from facejob.base.text import log_text, one_line


@given(st.text())
def test_shown_text_has_no_escapes(text):
    assert not {"\x1b", "\x9b", "\x07"} & set(log_text(text) + one_line(text)) and "\n" not in one_line(text)
