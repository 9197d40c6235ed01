import itertools
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote, quote_plus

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


@given(st.text("aZ9/+=?& ~é", min_size=12, max_size=40), st.binary(max_size=7), st.binary(max_size=4))
def test_a_secret_is_masked_in_a_url_and_anywhere_in_base64(secret, before, after):
    masker, around = Masker([secret]), before + secret.encode() + after
    for alone in quote(secret).encode(), quote_plus(secret).encode(), b64encode(secret.encode()):
        assert masker.mask(b"<%s>" % alone) == b"<***>"
    for encoded in b64encode(around), urlsafe_b64encode(around):
        assert len(masker.mask(encoded).replace(b"***", b"")) <= len(encoded) - len(secret.encode()) * 4 // 3 + 1
