import io
import os
import shutil
import stat
import tarfile
import zipfile
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.base.errors import FacejobError
from facejob.store.unpack import unpack


def tar_of(folder, *members):
    """`a -> b` is a link, `a => b` a hard link, and any other a file that holds its name."""
    with tarfile.open(folder / "data.tar", "w") as archive:
        for name, *link in map(str.split, members):
            member = tarfile.TarInfo(name)
            if link:
                member.type, member.linkname = tarfile.SYMTYPE if link[0] == "->" else tarfile.LNKTYPE, link[1]
            else:
                member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    return folder / "data.tar"


@pytest.fixture(params=["with the data filter", "without"])
def either_python(request, monkeypatch):
    if request.param == "without":
        monkeypatch.delattr(tarfile, "data_filter", raising=False)


@pytest.mark.parametrize(
    "members",
    [["../escaped"], ["/escaped"], ["a -> ../../secret"], ["a -> /etc"], ["a => ../x"], ["a -> b/..", "b -> .", "a/x"]],
)
def test_an_archive_cannot_reach_outside(tmp_path, either_python, members):
    with pytest.raises(FacejobError, match="leads out"):
        unpack(tar_of(tmp_path, *members), tmp_path / "a/out")
    assert [path.name for path in tmp_path.rglob("*") if not path.is_dir()] == ["data.tar"]


PATHS = st.lists(st.sampled_from(["a", "b", ".", ".."]), min_size=1, max_size=3).map("/".join)


@given(st.lists(st.one_of(PATHS, st.tuples(PATHS, st.sampled_from(["->", "=>"]), PATHS).map(" ".join)), max_size=5))
def test_no_mix_of_links_leads_out(tmp_path_factory, members):
    folder = tmp_path_factory.mktemp("unpack")
    with suppress(FacejobError):
        unpack(tar_of(folder, *members), out := folder / "x/y/out")
    assert os.listdir(folder / "x") == ["y"] and os.listdir(folder / "x/y") == ["out"]
    for parent, folders, files in os.walk(out):
        assert all(os.path.realpath(f"{parent}/{name}").startswith(str(out)) for name in folders + files)


def test_links_work_as_after_unpacking_by_hand(tmp_path, either_python):
    members = ["train/cats -> ../all/cats", "all/cats/1", "train/cats/2", "same => all/cats/1", "lost -> nothing"]
    unpack(tar_of(tmp_path, *members), out := tmp_path / "out")
    assert sorted(os.listdir(out / "train/cats")) == ["1", "2"] and (out / "lost").is_symlink()
    assert (out / "same").samefile(out / "all/cats/1")
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        (link := zipfile.ZipInfo("alias")).external_attr = stat.S_IFLNK << 16
        archive.writestr(link, "all")
    unpack(tmp_path / "data.zip", out)
    assert os.listdir(out / "alias") == ["cats"]


def test_links_take_no_more_disk_than_the_guard_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10 * 4096))
    unpack(tar_of(tmp_path, "big", *(f"{n} => big" for n in range(9))), tmp_path / "out")
    assert (tmp_path / "out/big").stat().st_nlink == 10
    with pytest.raises(FacejobError, match="free disk"):
        unpack(tar_of(tmp_path, "big", *(f"{n} -> big" for n in range(10))), tmp_path / "other")
