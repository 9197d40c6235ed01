"""A run's stored files, whichever store took them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.globs import Globs
from facejob.base.text import nearest, some
from facejob.records.manifest import FileEntry, Manifest, Point, current_versions
from facejob.records.receipt import Artifact
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.store.backends.folder import FolderStore
from facejob.store.download import Download, Fetched, describe, key_of, read_entry
from facejob.store.layout import CODE, Records
from facejob.store.unpack import unpack


class Stored(NamedTuple):
    entry: FileEntry
    records: Records


def artifact_of(stored: Stored, *, deleted: bool = False) -> Artifact:
    entry, records = stored
    return Artifact(
        entry.path,
        entry.size,
        entry.sha256,
        entry.version,
        entry.complete,
        entry.inherited,
        records.store.url,
        key_of(records, entry),
        entry.offset,
        deleted,
    )


Manifests = list[tuple[Records, Manifest]]


def manifests_of(run: Run, state: RunState | None = None) -> Manifests:
    """Those that together have the run's files, the earliest store's first."""
    found = (state.records, state.result) if state and state.records and state.result else None
    if not state:
        found, _ = run.result()
    if not found:
        manifests, failure = run.ask_stores(Records.latest_manifest)
        if failure and not manifests:
            raise failure
        return manifests
    records, result = found
    last = (records, (state and state.manifest) or records.named_manifest(result.manifest))
    # A fallback store has all of a clean ending, but not what a killed job had overwritten.
    is_clean = result.status == "succeeded" or result.missing_outputs
    if is_clean or len(run.store_urls) == 1 or records.store.url == run.store_urls[0]:
        return [last]
    manifests, _ = run.ask_stores(lambda other: None if other.store is records.store else other.latest_manifest())
    return [*manifests, last]


def versions_in(manifests: Manifests) -> list[Stored]:
    """Every version that is kept, in order of path and age."""
    files = [Stored(entry, records) for records, manifest in manifests for entry in manifest.files]
    if len(manifests) > 1:
        return _merged(files)
    return sorted(files, key=lambda stored: (stored.entry.path, stored.entry.version))


def stored_versions(run: Run, state: RunState | None = None) -> list[Stored]:
    return versions_in(manifests_of(run, state))


class StoredPoint(NamedTuple):
    point: Point
    records: Records
    files: list[Stored]
    folders: list[str]


def restore_point(manifests: Manifests) -> StoredPoint | None:
    """The newest, all from one store."""
    points = [
        StoredPoint(found[0], records, [Stored(entry, records) for entry in found[1]], manifest.folders)
        for records, manifest in reversed(manifests)
        if (found := manifest.restore_point()) and found[1]
    ]
    return max(points, key=lambda stored: (stored.point.weight, stored.point.at), default=None)


def _merged(files: list[Stored]) -> list[Stored]:
    """Later stores come later. One that could not see the others has numbered its versions from 1."""
    by_name: dict[str, list[Stored]] = {}
    for stored in files:
        entry, versions = stored.entry, by_name.setdefault(stored.entry.name, [])
        if versions and versions[-1].entry.sha256 == entry.sha256:
            same = versions.pop().entry
            entry.version, entry.complete = same.version, entry.complete or same.complete
        elif versions:
            entry.version = max(entry.version, versions[-1].entry.version + 1)
        versions.append(stored)
    return [stored for name in sorted(by_name) for stored in by_name[name]]


def current(files: Sequence[Stored], *, with_deleted: bool = False) -> list[Stored]:
    chosen = {id(entry) for entry in current_versions((s.entry for s in files), with_deleted=with_deleted)}
    return [stored for stored in files if id(stored.entry) in chosen]


def listed(files: Sequence[Stored]) -> list[Artifact]:
    present = {stored.entry.name for stored in current(files)}
    return [artifact_of(stored, deleted=stored.entry.name not in present) for stored in files]


def choose(run: Run, files: Sequence[Stored], paths: Sequence[str], version: int | None) -> list[Stored]:
    for path in paths:
        wanted = Globs([path])
        if not any(stored.entry.name in wanted or stored.entry.path == path for stored in files):
            names = [stored.entry.path for stored in files]
            hint = (
                nearest(path, dict.fromkeys(names)) if len(names) <= 20 else f"See `facejob artifacts list {run.id}`."
            )
            raise FacejobError(f"run {run.id} has no file {path}. {hint}")
    if paths:
        wanted = Globs(paths)
        files = [stored for stored in files if stored.entry.name in wanted or stored.entry.path in paths]
    if version is None:
        return current(files) or (current(files, with_deleted=True) if paths else [])
    if chosen := [stored for stored in files if stored.entry.version == version]:
        return chosen
    kept = ", ".join(map(str, sorted({stored.entry.version for stored in files})))
    raise FacejobError(f"run {run.id} keeps no version {version} of that. It has: {kept or 'none'}.")


def fetch(run: Run, out: Path | None, paths: Sequence[str] = (), version: int | None = None) -> Fetched:
    """Without `out`, check every version and write nothing. Raises if any bytes are wrong."""
    tried: set[str] = set()
    while True:
        files = stored_versions(run)
        chosen = files if out is None else choose(run, files, paths, version)
        fetched = download(chosen, out)
        failed = {entry.key for entry, _ in fetched.bad}
        if not failed:
            if out and version is None:
                _mention_newer(run, files, chosen)
            return fetched
        # A live run prunes old versions. That is no damage: there is a newer manifest to follow.
        if failed <= tried or failed <= {stored.entry.key for stored in stored_versions(run)}:
            raise CorruptError(f"in run {run.id}, {describe(fetched.bad)}. No bad file was written.")
        tried |= failed


def _mention_newer(run: Run, files: Sequence[Stored], chosen: Sequence[Stored]) -> None:
    newest = {stored.entry.name: stored.entry for stored in files}
    passed_over = [newest[s.entry.name] for s in chosen if newest[s.entry.name].sha256 != s.entry.sha256]
    if passed_over:
        names = some(f"{entry.path} (--version {entry.version})" for entry in passed_over)
        run.client.reporter.note(f"these are from the last finished save. Newer but unfinished: {names}.")


def download(files: Sequence[Stored], out: Path | None) -> Fetched:
    total = Fetched()
    for records in {stored.records.store.url: stored.records for stored in files}.values():
        entries = (stored.entry for stored in files if stored.records.store is records.store)
        fetched = Download(records, out).run(entries)
        total.written += fetched.written
        total.already_right += fetched.already_right
        total.bad += fetched.bad
    return total


def read_file(stored: Stored) -> bytes:
    data = read_entry(stored.records, stored.entry)
    if data is None:
        raise CorruptError(f"{stored.entry.path} in {stored.records.store.url} is missing or fails its SHA-256.")
    return data


def fetch_code(run: Run, out: Path) -> int:
    """Unpack the run's code into an empty folder, and return how many files it has."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FacejobError(f"{out} is not empty. Give --out a new folder.")
    unpack(code_archive(run), out)
    return run.spec.code.files


def code_archive(run: Run) -> Path:
    records, name = run.records(run.spec.store), f"code/{run.spec.code.sha256}.tar"
    data = records.store.get(records.prefix + CODE)
    if hashlib.sha256(data).hexdigest() != run.spec.code.sha256:
        raise CorruptError(f"the stored code of run {run.id} fails its SHA-256.")
    FolderStore(run.client.cache, durable=False).put(name, data)
    return run.client.cache / name
