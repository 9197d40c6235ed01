import io
import tarfile

import pytest

from facejob.base.errors import FacejobError
from facejob.store.unpack import unpack


@pytest.mark.parametrize(("name", "link"), [("../escaped", None), ("/escaped", None), ("link", "../../secret")])
def test_an_archive_cannot_reach_outside(tmp_path, name, link):
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
        archive.addfile(member, io.BytesIO())
    with pytest.raises(FacejobError, match="leads out"):
        unpack(tmp_path / "bad.tar", tmp_path / "a/out")
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["bad.tar"]
