"""A second version goes up, and comes down, as what differs from the first."""

import hashlib
import random
import re

import pytest

from facejob.base.units import KIB, MIB
from facejob.store.backends.folder import FolderStore
from facejob.store.download import Download
from facejob.store.layout import Records
from facejob.store.registry import open_store
from facejob.store.upload import LocalFile, Uploader
from tests.rigs import s3 as servers
from tests.rigs.checkpoints import safetensors, torch_zip

FROZEN = [random.Random(number).randbytes(size * MIB) for number, size in enumerate((2, 17, 2))]
slow = pytest.mark.slow


def checkpoint(step, write=torch_zip):
    tensors = [*FROZEN, random.Random(-step - 9).randbytes(100 * KIB)]
    return write(tensors, "loss " * step, *[f"step-{step}"] * (write is torch_zip))


class Series:
    def __init__(self, store, folder):
        self.records, self.folder, self.entries, self.sent = Records(store), folder, [], []
        self._uploader = Uploader(store, "", self.sent.append, relatives=lambda _: self.entries)

    def store(self, data, name=None):
        """Returns the bytes that it took."""
        (path := self.folder / (name or f"step-{len(self.entries)}.pt")).write_bytes(data)
        self.sent.clear()
        ((_, entry),) = self._uploader.upload([LocalFile(path.name, str(path), len(data), path.stat().st_mtime_ns)])
        self.entries.append(entry)
        assert self.records.store.get(entry.key) == data and entry.sha256 == hashlib.sha256(data).hexdigest()
        assert {item.key for item in self.records.store.list("")} == {k for entry in self.entries for k in entry.keys}
        return sum(self.sent)


@pytest.fixture
def in_folder(tmp_path):
    return Series(FolderStore(tmp_path / "store", durable=False), tmp_path)


@pytest.fixture(name="faulty")
def faulty_minio(minio):
    with servers.FaultyProxy(minio) as proxy:
        yield proxy


def in_s3(server, prefix, folder, through=None):
    store = open_store(server.url(prefix, through=through))
    store.probe("")
    series = Series(store, folder)
    series.store(checkpoint(0))
    return series


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def reads(faulty):
    return [path for method, path, _ in faulty.requests if method == "GET" and "/files/" in path.partition("?")[0]]


@pytest.mark.parametrize("write", [torch_zip, safetensors])
def test_a_folder_takes_only_what_is_new(in_folder, write):
    assert in_folder.store(checkpoint(0, write)) > 21 * MIB
    assert in_folder.store(checkpoint(1, write)) < 110 * KIB


def test_minio_takes_only_what_is_new_and_is_not_read_back(minio, faulty, prefix, tmp_path):
    series = in_s3(minio, prefix, tmp_path, faulty)
    before, faulty.requests = faulty.uploaded, []
    series.store(checkpoint(1))
    assert faulty.uploaded - before < 120 * KIB and len(reads(faulty)) == 1, "only this test reads it"


@slow
def test_a_store_that_reports_no_checksum_of_a_copy_takes_only_what_is_new(tmp_path):
    with servers.seaweedfs(tmp_path) as server:
        assert in_s3(server, "some", tmp_path).store(checkpoint(1)) < 110 * KIB


@pytest.mark.parametrize("where", ["folder", pytest.param("s3", marks=slow), pytest.param("lax s3", marks=slow)])
@pytest.mark.parametrize("at", [MIB, 9 * MIB], ids=["joined", "copied"])
def test_damage_to_the_earlier_object_is_not_inherited(request, in_folder, prefix, tmp_path, where, at):
    if where == "folder":
        (series := in_folder).store(checkpoint(0))
    else:
        faulty = request.getfixturevalue("faulty")
        faulty.always("lax" if where == "lax s3" else None)
        series = in_s3(request.getfixturevalue("minio"), prefix, tmp_path, faulty)
    damaged = bytearray(checkpoint(0))
    damaged[at] ^= 1
    series.records.store.put(series.entries[0].key, bytes(damaged))
    sent = series.store(checkpoint(1))
    assert sent > MIB and (where == "lax s3" or sent < 12 * MIB)


@slow
@pytest.mark.parametrize("fault", ["403", "ok-with-error", "501"])
def test_a_store_that_does_not_copy_gets_the_whole_file(minio, faulty, prefix, tmp_path, fault):
    series = in_s3(minio, prefix, tmp_path, faulty)
    faulty.rule = lambda request: fault if is_copy(request) else None
    assert series.store(checkpoint(1)) == len(checkpoint(1))
    assert series.records.store.copies_ranges == (fault != "501")


@slow
@pytest.mark.parametrize("seed", range(2))
def test_faults_on_the_way_leave_the_right_bytes(minio, faulty, prefix, tmp_path, seed):
    series, draw = in_s3(minio, prefix, tmp_path, faulty), random.Random(seed)
    series.store(checkpoint(1))
    faults = ["flip", "503", "reset", "lost-reply", "ok-with-error", *[None] * 20]
    faulty.rule = lambda request: draw.choice(faults) if request.command in ("PUT", "POST") else None
    series.store(checkpoint(2))


@slow
def test_a_store_that_wants_equal_parts_gets_them(minio, faulty, prefix, tmp_path):
    series, sizes = in_s3(minio, prefix, tmp_path, faulty), {}

    def like_r2(request):
        upload = sizes.setdefault((re.findall("uploadId=([^&]+)", request.path) or [""])[0], {})
        if number := re.search(r"partNumber=(\d+)", request.path):
            first, last = map(int, re.findall(r"\d+", request.headers.get("x-amz-copy-source-range", "0 -0")))
            upload[int(number[1])] = len(request.body) or last - first + 1
        is_uneven = len({upload[number] for number in sorted(upload)[:-1]}) > 1
        return "400" if request.command == "POST" and is_uneven else None

    faulty.rule = like_r2
    series.store(checkpoint(1))
    assert series.store(checkpoint(2)) == len(checkpoint(2)) - 8 * MIB


@slow
def test_a_bucket_that_keeps_versions_gets_no_scratch_objects(tmp_path):
    with servers.minio(tmp_path) as server:
        server.client.put_bucket_versioning(Bucket=servers.BUCKET, VersioningConfiguration={"Status": "Enabled"})
        assert in_s3(server, "some", tmp_path).store(checkpoint(1)) < 8 * MIB
        assert len(server.client.list_object_versions(Bucket=servers.BUCKET, Prefix="some/files/")["Versions"]) == 2


def test_a_file_that_is_all_new_is_read_once(in_folder, monkeypatch):
    in_folder.store(checkpoint(0))
    monkeypatch.setattr("facejob.store.delta.sending.hashed", None)
    assert in_folder.store(data := checkpoint(0)[::-1]) == len(data)


def fetched_bytes(series, out, entries, monkeypatch):
    store, sizes = series.records.store, []
    read = store._read
    with monkeypatch.context() as patch:
        patch.setattr(store, "_read", lambda *where: (sizes.append(len(block)) or block for block in read(*where)))
        assert len(Download(series.records, out).run(entries).written) == len(entries)
    assert all(hashlib.sha256((out / entry.name).read_bytes()).hexdigest() == entry.sha256 for entry in entries)
    return sum(sizes)


@pytest.mark.parametrize("names", [["last.pt", "last.pt"], ["step-9.pt", "step-10.pt"]])
def test_a_newer_version_is_fetched_as_the_difference(in_folder, tmp_path, monkeypatch, names):
    for step, name in enumerate(names):
        in_folder.store(checkpoint(step), name)
    first, second = (fetched_bytes(in_folder, tmp_path / "out", [entry], monkeypatch) for entry in in_folder.entries)
    assert first > 21 * MIB and second < 110 * KIB


def test_a_series_is_fetched_as_one_file_and_differences(in_folder, tmp_path, monkeypatch):
    for step in range(3):
        in_folder.store(checkpoint(step))
    assert fetched_bytes(in_folder, tmp_path / "out", in_folder.entries, monkeypatch) < 22 * MIB


def test_a_local_piece_that_only_looks_right_is_fetched(in_folder, tmp_path, monkeypatch):
    in_folder.store(data := checkpoint(0))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/step-0.pt").write_bytes(data[: 9 * MIB] + b"edited" + data[9 * MIB + 6 :])
    assert MIB <= fetched_bytes(in_folder, tmp_path / "out", in_folder.entries, monkeypatch) < 2 * MIB


@pytest.mark.parametrize("list_is", [None, b"damaged"])
def test_a_file_outlives_its_list(in_folder, tmp_path, monkeypatch, list_is):
    in_folder.store(checkpoint(0))
    store, key = in_folder.records.store, in_folder.entries[0].pieces_key
    store.put(key, list_is) if list_is else store.delete([key])
    fetched_bytes(in_folder, tmp_path / "out", in_folder.entries, monkeypatch)
