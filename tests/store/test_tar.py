import io
import os
import tarfile

from hypothesis import given
from hypothesis import strategies as st

from facejob.store.tar import TAR_END, _by_tarfile, tar_header, tar_padding


@given(
    st.dictionaries(st.binary(min_size=1, max_size=150).filter(lambda n: not {0, 47} & set(n)), st.binary(max_size=700))
)
def test_our_tar_is_a_tar(files):
    data = b"".join(tar_header(os.fsdecode(n), len(d)) + d + tar_padding(len(d)) for n, d in files.items()) + TAR_END
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert {os.fsencode(member.name): tar.extractfile(member).read() for member in tar} == files


@given(st.binary(max_size=110).map(os.fsdecode), st.integers(0, 8**12), st.sampled_from([0o644, 0o755]))
def test_a_header_has_the_bytes_of_tarfiles_own(name, size, mode):
    assert tar_header(name, size, mode) == _by_tarfile(name, size, mode)
