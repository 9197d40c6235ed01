"""Files to entries and back."""

import random

import pytest

from facejob.store.backends.folder import FolderStore
from facejob.store.download import Download
from facejob.store.layout import Records
from facejob.store.protocol import BLOCK
from facejob.store.upload import LocalFile, Uploader


def upload(folder, contents):
    files = []
    for name, data in contents.items():
        (folder / name).write_bytes(data)
        files.append(LocalFile(name, str(folder / name), len(data), (folder / name).stat().st_mtime_ns))
    store = FolderStore(folder / "store", durable=False)
    return Records(store), [entry for _, entry in Uploader(store, "").upload(files)]


def read_folder(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("count", "size", "packs"), [(100, 100, 1), (2000, 8192, 8), (120, 500_000, 10)])
def test_small_files_share_enough_packs_for_several_connections(tmp_path, count, size, packs):
    contents = {str(number): random.Random(number).randbytes(size) for number in range(count)}
    records, entries = upload(tmp_path, contents)
    stored = list(records.store.list("packs/"))
    assert len(stored) == packs and max(item.size for item in stored) <= BLOCK
    assert len(Download(records, tmp_path / "out").run(entries).written) == count
    assert read_folder(tmp_path / "out") == contents


def test_a_second_fetch_replaces_only_what_differs(tmp_path):
    contents = {"empty": b"", "large": random.Random(0).randbytes(2 * BLOCK + 5)} | {str(n): b"abc" for n in range(20)}
    records, entries = upload(tmp_path, contents)
    out = tmp_path / "out"
    Download(records, out).run(entries)
    assert Download(records, out).run(entries).written == []
    for name, data in {"1": b"abd", "2": b"abcd", "large": contents["large"][:-1] + b"?"}.items():
        (out / name).write_bytes(data)
    assert sorted(entry.path for entry in Download(records, out).run(entries).written) == ["1", "2", "large"]
    assert read_folder(out) == contents


def test_damage_in_a_large_files_last_block_leaves_no_file(tmp_path):
    records, entries = upload(tmp_path, {"large": bytes(2 * BLOCK + 5)})
    records.store.put(entries[0].key, bytes(2 * BLOCK + 4) + b"!")
    assert Download(records, tmp_path / "out").run(entries).bad == [(entries[0], "fails its SHA-256")]
    assert read_folder(tmp_path / "out") == {}
