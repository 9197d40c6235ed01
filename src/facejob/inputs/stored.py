"""Files in the run's own store: an upload, or the outputs of a run or a sweep."""

from pathlib import Path

from facejob.base.errors import CorruptError
from facejob.inputs.protocol import Fetched, InputSource, Preparation, Recipient
from facejob.records.launch import Access
from facejob.records.manifest import FileEntry, current_versions
from facejob.records.spec import Input
from facejob.store.download import Download, describe
from facejob.store.layout import Records
from facejob.store.protocol import Store


class StoredSource(InputSource):
    def parse(self, name: str, typed: str, base: Path) -> Input:
        return Input(name=name, kind="stored", source=typed, member=typed.partition("/")[2].strip("/"))

    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        return preparation.find_outputs(given)

    def access(self, given: Input, typed: str, host: Recipient) -> None:
        return None

    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        for subfolder, prefix in given.prefixes.items():
            records = Records(store, prefix)
            wanted = [entry for entry in complete_files(records) if entry.is_within(given.member)]
            fetch_all(records, wanted, folder / subfolder)
        return Fetched(folder / given.member)


def complete_files(records: Records) -> list[FileEntry]:
    manifest = records.manifest()
    return [entry for entry in current_versions(manifest.files if manifest else ()) if entry.complete]


def fetch_all(records: Records, entries: list[FileEntry], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if bad := Download(records, folder).run(entries).bad:
        raise CorruptError(f"in {records.prefix}, {describe(bad)}.")
