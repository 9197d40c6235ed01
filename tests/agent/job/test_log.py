import itertools

from hypothesis import given
from hypothesis import strategies as st

from facejob.agent.job.log import Masker


@given(st.lists(st.sampled_from([b"se", b"cret", b"secret", b"s", b"tse", b" ", b"token"]), max_size=12), st.data())
def test_masking_does_not_depend_on_how_the_stream_is_cut(pieces, data):
    text, secrets = b"".join(pieces), ["secret", "tokens"]
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))) | {0, len(text)})
    masker = Masker(secrets)
    streamed = b"".join(masker.feed(text[start:end]) for start, end in itertools.pairwise(cuts)) + masker.feed(b"")
    assert streamed == Masker(secrets).mask(text) and b"secret" not in streamed
