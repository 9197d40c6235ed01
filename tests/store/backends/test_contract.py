"""One suite for every back end."""

import hashlib
import random
from contextlib import ExitStack

import pytest

from facejob.records.launch import Credentials
from facejob.store.protocol import BLOCK, NotFound, Source, SourceChanged
from facejob.store.registry import open_store
from tests.rigs import engine, s3
from tests.rigs.hub import WRITE_TOKEN, Hub

pytestmark = pytest.mark.xdist_group("stores")
KINDS = ["folder", "minio", "minio-tls", "moto", "hub", "ssh", pytest.param("seaweedfs", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=KINDS)
def backend(request, tmp_path_factory):
    kind, folder, credentials = request.param, tmp_path_factory.mktemp("store"), None
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        if kind == "folder":
            url = str(folder)
        elif kind == "hub":
            hub = stack.enter_context(Hub(folder))
            patch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
            url, credentials = "hf://buckets/me/runs/some/prefix", Credentials(secret=WRITE_TOKEN)
        elif kind == "ssh":
            host, env = stack.enter_context(engine.sshd(folder))
            patch.setenv("PATH", env["PATH"])
            url = f"{host}{folder}/a store"
        else:
            server = stack.enter_context(
                s3.minio(folder, tls=True) if kind == "minio-tls" else getattr(s3, kind)(folder)
            )
            if server.certificate:
                patch.setenv("AWS_CA_BUNDLE", server.certificate)
            url = server.url("some/prefix")
        store = open_store(url, credentials)
        store.probe("runs/probe/")
        yield store


@pytest.fixture
def at(prefix):
    return f"runs/{prefix}/"


def test_the_probe_leaves_nothing(backend):
    assert list(backend.list("runs/probe/")) == []


@pytest.mark.parametrize("size", [0, 1, 2 * BLOCK + 1])
def test_round_trip(backend, at, size):
    data = random.Random(size).randbytes(size)
    assert backend.upload(f"{at}files/a/b", Source.of(data)) == hashlib.sha256(data).hexdigest()
    assert backend.get(f"{at}files/a/b") == data
    assert list(backend.list(at)) == [(f"{at}files/a/b", size)]


def test_ranges_end_with_the_object(backend, at):
    backend.put(f"{at}k", b"0123456789")
    assert [backend.get(f"{at}k", *span) for span in [(2, 3), (7,), (8, 50), (10, 5)]] == [b"234", b"789", b"89", b""]


def test_a_write_replaces(backend, at):
    backend.put(f"{at}k", b"a long first value")
    backend.put(f"{at}k", b"second")
    assert backend.get(f"{at}k") == b"second"


def test_missing_keys(backend, at):
    with pytest.raises(NotFound):
        backend.get(f"{at}none")
    assert backend.find(f"{at}none") is None
    backend.delete([f"{at}none"])


def test_listing_is_in_order_from_a_key_and_by_partial_prefix(backend, at):
    for name in "b/2", "ab", "b/1", "c":
        backend.put(at + name, b"x")
    assert [item.key.removeprefix(at) for item in backend.list(at)] == ["ab", "b/1", "b/2", "c"]
    assert [item.key.removeprefix(at) for item in backend.list(at, f"{at}b/1")] == ["b/2", "c"]
    assert [item.key.removeprefix(at) for item in backend.list(f"{at}a")] == ["ab"]


def test_deleting(backend, at):
    for key in f"{at}one", f"{at}deep/two", f"{at[:-1]}x/other":
        backend.put(key, b"x")
    backend.delete([f"{at}one"])
    assert [item.key for item in backend.list(at)] == [f"{at}deep/two"]
    backend.delete_all(at)
    assert [item.key for item in backend.list(at[:-1])] == [f"{at[:-1]}x/other"]


def test_a_failed_write_leaves_nothing(backend, at):
    def read(offset, length):
        if offset:
            raise SourceChanged
        return bytes(length)

    with pytest.raises(SourceChanged):
        backend.upload(f"{at}files/a/torn", Source(3 * BLOCK, read))
    assert list(backend.list(at)) == []


def test_many_small_objects_come_in_order(backend, at):
    for name in "ab":
        backend.put(at + name, name.encode())
    assert list(backend.find_many(at + name for name in "bxa")) == [b"b", None, b"a"]


def test_a_long_range_ends_with_the_object(backend, at):
    backend.put(f"{at}k", data := random.Random(0).randbytes(3 * 2**19))
    assert [backend.get(f"{at}k", start, 2**20) for start in (5, 2**20, 2**21)] == [
        data[5:][: 2**20],
        data[2**20 :],
        b"",
    ]
