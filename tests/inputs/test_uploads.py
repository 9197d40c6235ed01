"""A changed input sends only what is new, and a host that had it fetches only that."""

import random
import shutil

import pytest

from facejob.agent.job.inputs import keep_inputs, stage_input
from facejob.base.errors import CorruptError
from facejob.base.units import KIB, MIB
from facejob.inputs.local import LocalSource
from facejob.inputs.protocol import Preparation
from facejob.inputs.s3 import S3Source
from facejob.records.launch import Access
from facejob.store.backends.folder import FolderStore
from facejob.store.upload import LocalFile
from tests.rigs.checkpoints import torch_zip
from tests.rigs.s3 import FaultyProxy


class CountingStore(FolderStore):
    sent = fetched = 0

    def upload(self, key, source, earlier=None):
        source.on_sent = lambda size: setattr(self, "sent", self.sent + size)
        return super().upload(key, source, earlier)

    def get(self, key, *span):
        data = super().get(key, *span)
        self.fetched += len(data) * key.split("/")[2].startswith(("files", "packs"))
        return data


class Setting:
    def __init__(self, folder):
        self.folder, self.data, self.store = folder, folder / "data", CountingStore(folder / "store", durable=False)
        self.preparation = Preparation(
            store=self.store,
            cache=folder / "cache",
            show=lambda _: None,
            host_shares_our_disk=False,
            host_is_a_container=True,
            find_outputs=None,
        )
        self.write({f"{n // 10}/{n}.jpg": random.Random(n).randbytes(10 * KIB) for n in range(50)})

    def write(self, files):
        for name, content in files.items():
            (self.data / name).parent.mkdir(parents=True, exist_ok=True)
            (self.data / name).write_bytes(content)

    def upload(self, path="data"):
        self.store.sent, source = 0, LocalSource()
        return source.prepare(source.parse("data", path, self.folder), path, self.preparation)

    def stage(self, given, access=None, *, warm=True):
        inputs, kept, self.store.fetched = self.folder / "inputs", self.folder / "kept", 0
        keep_inputs(inputs, kept)
        shutil.rmtree(inputs, ignore_errors=True)
        inputs.mkdir()
        return stage_input(given, access, self.store, inputs, kept if warm else None)[0]


@pytest.fixture
def at(tmp_path):
    return Setting(tmp_path)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("warm", [False, True])
def test_each_version_adds_only_what_is_new_and_all_stay_whole(at, warm):
    versions = [(at.upload(), contents(at.data))]
    for change in (
        lambda: at.write({"0/1.jpg": b"edited", "é/new\udcff": b"new"}),
        lambda: (at.data / "1").rename(at.data / "moved"),
        lambda: shutil.rmtree(at.data / "é"),
        lambda: ((at.data / "2/20.jpg").unlink(), at.write({"2/20.jpg/now a folder": b"x"})),
    ):
        change()
        versions.append((at.upload(), contents(at.data)))
        assert at.store.sent < 5 * KIB and versions[-1][0].prefixes == versions[0][0].prefixes
    for given, wanted in *versions, versions[0]:
        assert contents(at.stage(given, warm=warm)) == wanted
    assert at.upload() == versions[-1][0] and not at.store.sent


def test_a_copy_at_another_path_is_recognized(at):
    at.upload()
    shutil.copytree(at.data, at.folder / "elsewhere/data")
    (at.folder / "elsewhere/data/more").write_text("more")
    at.upload("elsewhere/data")
    assert at.store.sent < KIB


def test_an_input_that_is_mostly_new_or_was_pruned_starts_a_prefix_of_its_own(at):
    first = at.upload()
    at.write({f"{n // 10}/{n}.jpg": bytes([n]) * 10 * KIB for n in range(40)})
    second = at.upload()
    assert second.prefixes != first.prefixes
    at.store.delete_all("inputs/")
    at.write({"more": b"more"})
    assert contents(at.stage(at.upload())) == contents(at.data)


def test_a_changed_archive_sends_only_its_new_members(at):
    members = [random.Random(n).randbytes(3 * MIB) for n in range(3)]
    for wanted in members, [b"in front", *members]:
        (at.folder / "data.zip").write_bytes(torch_zip(wanted, name="data"))
        given = at.upload("data.zip")
    assert at.store.sent < 5 * KIB and (at.stage(given) / "data/3").read_bytes() == members[2]
    assert (at.stage(given) / "data/0").read_bytes() == b"in front" and not at.store.fetched


def test_only_changed_files_are_read_again(at, monkeypatch):
    monkeypatch.setattr("facejob.inputs.local_tree._SETTLED_NS", 0)
    at.upload()
    read, sha256 = [], LocalFile.sha256
    monkeypatch.setattr(LocalFile, "sha256", lambda file: read.append(file.name) or sha256(file))
    at.write({"3/33.jpg": b"edited"})
    assert contents(at.stage(at.upload())) == contents(at.data) and read == ["3/33.jpg"]


@pytest.mark.parametrize("harm", ["delete", "swap"])
def test_a_version_that_is_not_the_one_asked_for_is_refused(at, harm):
    at.upload()
    at.write({"0/1.jpg": b"edited"})
    given = at.upload()
    (record,) = at.store.root.glob("inputs/*/versions/*")
    record.unlink() if harm == "delete" else record.write_text(record.read_text().replace("0/1.jpg", "0/2.jpg"))
    with pytest.raises(CorruptError, match="missing or was changed"):
        at.stage(given)


def test_a_warm_host_fetches_what_it_lacks_and_undoes_what_the_job_did(at):
    given = at.upload()
    staged = at.stage(given)
    (staged / "labels.cache").write_text("the job's")
    (staged / "made").mkdir()
    assert contents(at.stage(given)) == contents(at.data) and not at.store.fetched
    (staged / "0/0.jpg").write_bytes(bytes(10 * KIB + 1))
    at.write({"4/44.jpg": b"edited"})
    assert contents(at.stage(at.upload())) == contents(at.data) and at.store.fetched == 10 * KIB + len("edited")


def test_a_warm_host_fetches_only_the_changed_objects_of_a_bucket(at, s3, prefix):
    with FaultyProxy(s3) as proxy:
        url, source, versions = s3.url(prefix, through=proxy), S3Source(), set()
        for changes in {"a": b"1", "b/c": b"2", "d": b"3"}, {"a": b"4"}, {}:
            for name, content in changes.items():
                s3.write(f"{prefix}/{name}", content)
            given, proxy.requests = source.prepare(source.parse("data", url, at.folder), url, at.preparation), []
            staged = at.stage(given, Access(url=url))
            versions.add(given.version)
            assert sum("?" not in path for _, path, _ in proxy.requests) == len(changes)
    assert contents(staged) == {"a": b"4", "b": False, "b/c": b"2", "d": b"3"} and len(versions) == 2
