"""Files in the run's own store: an upload, or the outputs of a run or a sweep."""

from pathlib import Path

from facejob.base.errors import CorruptError
from facejob.inputs.protocol import Fetched, InputSource, Preparation, Recipient, keep_only
from facejob.inputs.uploads import version_files
from facejob.records.launch import Access
from facejob.records.manifest import FileEntry, current_versions, tree_digest
from facejob.records.spec import Input
from facejob.store.download import Download, describe
from facejob.store.layout import Records
from facejob.store.protocol import Store


class StoredSource(InputSource):
    refreshes = True

    def parse(self, name: str, typed: str, base: Path) -> Input:
        return Input(name=name, kind="stored", source=typed, member=typed.partition("/")[2].strip("/"))

    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        return preparation.find_outputs(given)

    def access(self, given: Input, typed: str, host: Recipient) -> None:
        return None

    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        wanted = {subfolder: _files(given, Records(store, prefix)) for subfolder, prefix in given.prefixes.items()}
        hashes = {f"{where}/{e.name}".lstrip("/"): e.sha256 for where, entries in wanted.items() for e in entries}
        if not any(map(_is_upload, given.prefixes.values())) and tree_digest(hashes.items()) != given.digest:
            raise CorruptError(f"the files of {given.source} have changed since this run was started.")
        keep_only(folder, hashes)
        for subfolder, entries in wanted.items():
            fetch_all(Records(store, given.prefixes[subfolder]), entries, folder / subfolder)
        return Fetched(folder / given.member)


def _is_upload(prefix: str) -> bool:
    return prefix.startswith("inputs/")


def _files(given: Input, records: Records) -> list[FileEntry]:
    if _is_upload(records.prefix):  # Another store's outputs are uploaded under a digest of their own.
        entries = version_files(records, None if given.source.startswith(("run:", "sweep:")) else given.digest)
    else:
        manifest = records.manifest()
        entries = [entry for entry in current_versions(manifest.files if manifest else ()) if entry.complete]
    return [entry for entry in entries if entry.is_within(given.member)] if given.member else entries


def fetch_all(records: Records, entries: list[FileEntry], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if bad := Download(records, folder).run(entries).bad:
        raise CorruptError(f"in {records.prefix}, {describe(bad)}.")
