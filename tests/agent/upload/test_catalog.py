"""What a run keeps, and that a reader of its manifests and changes sees just that."""

import hashlib
import os
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from facejob.agent.upload.catalog import Catalog
from facejob.agent.upload.commits import Commits
from facejob.records.hosts import Hosts
from facejob.records.manifest import FileEntry, Manifest, Point, Segment, current_versions
from facejob.records.progress import Heartbeat
from facejob.store.backends.folder import FolderStore
from facejob.store.layout import Records
from facejob.store.upload import LocalFile, entry_of


def entry(name, content, **more):
    made = entry_of(
        LocalFile(name, "", 1, 0), hashlib.sha256(b"%d" % content).hexdigest(), f"files/{os.urandom(4).hex()}/f"
    )
    for field, value in more.items():
        setattr(made, field, value)
    return made


def save(catalog, entries, deleted=(), growing=(), **traits):
    for made in entries:
        catalog.add(made)
    number = catalog.points[-1].number + 1 if catalog.points else 1
    catalog.advance(Point(number=number, at=number, **traits), entries, deleted, growing)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3)), min_size=1, max_size=12))
def test_an_unfinished_version_never_displaces_a_complete_one(versions):
    catalog, last_complete = Catalog(), None
    for complete, content in versions:
        made = entry("a", content)
        save(catalog, [made]) if complete else catalog.add(made)
        last_complete = made.sha256 if complete else last_complete
        assert sum(kept.complete for kept in catalog.entries()) <= 2
        assert last_complete in (None, current_versions(catalog.entries())[0].sha256)


def test_two_points_are_kept_and_the_last_that_lacked_nothing():
    catalog = Catalog()
    for step in range(1, 7):
        save(catalog, [entry(f"step-{step}", step)], [f"step-{step - 1}"], certain=step <= 2)
    assert sorted(kept.path for kept in catalog.entries()) == ["step-2", "step-5", "step-6"]
    assert [kept.path for kept in current_versions(catalog.entries())] == ["step-6"]
    catalog.keep_only({"step-6"})
    assert [kept.path for kept in catalog.entries()] == ["step-6"] and len(catalog.unused_keys) == 5


NAMES = st.sampled_from(["a", "b", "0", "é", os.fsdecode(b"\xff")])


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(["save", "delete", "append", "unfinished"]), NAMES), max_size=15))
def test_a_reader_sees_the_catalog_after_every_commit(steps):
    with tempfile.TemporaryDirectory() as folder:
        records = Records(FolderStore(folder, durable=False), "runs/r/")
        commits = Commits(records, Path(folder, "uploads"), [])
        catalog, segments = commits.catalog, []
        save(catalog, [entry(str(number), number) for number in range(100)])
        commits.commit()
        for number, (verb, name) in enumerate(steps):
            if verb == "append":
                segments = [*segments, Segment(f"files/{number}/log", 1)]
                save(catalog, [entry("log", number, segments=segments)], growing=["log"])
            elif verb == "unfinished":
                catalog.add(entry(name, number))
            else:
                save(catalog, [entry(name, number)] * (verb == "save"), [name] * (verb == "delete"))
            assert commits.commit().startswith("changes/")
            read = records.latest_manifest()
            assert sorted(map(repr, read.files)) == sorted(map(repr, catalog.entries()))
            assert read.points == catalog.points


def test_commits_cost_what_changed_and_leave_few_objects(tmp_path):
    records = Records(FolderStore(tmp_path, durable=False))
    commits, written = Commits(records, tmp_path / "uploads", []), 0
    for number in range(1500):
        save(commits.catalog, [entry(str(number), number)])
        written += (tmp_path / commits.commit()).stat().st_size
    assert written < 1500 * 3000 and len(records.manifest_names("changes/")) <= 100
    assert len(records.manifest_names()) == 1 and len(records.latest_manifest().files) == 1500


def test_fields_and_words_of_a_later_release_are_read():
    known = {"path": "a", "size": 1, "sha256": "0" * 64, "key": "files/0/a"}
    text = str({"format": 2, "files": [known | {"new": 1}], "new": []}).replace("'", '"')
    assert Manifest.parse(text.encode(), "it").files == [FileEntry(**known)]
    assert Heartbeat.parse(b'{"status": "hibernating", "started_at": 1}', "it").status == "running"
    assert Hosts.parse(b'{"teardown": "lent"}', "it").teardown == "pending"
