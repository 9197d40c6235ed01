"""Bringing a job's inputs to the host."""

import hashlib
import os
import shutil
from pathlib import Path

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.parallel import in_order
from facejob.providers.host_folder import CONTAINER_INPUTS
from facejob.records.launch import Access
from facejob.records.manifest import FileEntry, current_versions, tree_digest
from facejob.records.spec import Input
from facejob.store.download import Download, describe
from facejob.store.layout import Records
from facejob.store.protocol import BLOCK, Listed, Store
from facejob.store.retry import RetryBudget
from facejob.store.unpack import archive_stem, unpack


def stage_input(given: Input, access: Access | None, store: Store, folder: Path) -> tuple[Path, str | None]:
    """The input's path, and its digest if that could not be known before."""
    fetched, digest = folder / given.name / "fetched", None
    if given.kind == "stored":
        for subfolder, prefix in given.prefixes.items():
            records = Records(store, prefix)
            wanted = [entry for entry in complete_files(records) if entry.is_within(given.member)]
            fetch_all(records, wanted, fetched / subfolder)
        path = fetched / given.member
    else:
        assert access
        if given.kind == "local":
            path = Path(access.url)
        elif given.kind == "s3":
            path, digest = _from_s3(access, fetched)
        elif given.kind == "hf":
            path = _from_hub(given, access, fetched)
        else:
            path = _from_web(given, access, fetched)
    stem = archive_stem(path.name)
    if stem is None or not path.is_file():
        return _writable(path, given.size, fetched), digest
    unpacked = folder / given.name / "unpacked"
    unpack(path, unpacked)
    if given.kind != "local":
        path.unlink()
    # Archiving the folder `data` gives `data.zip` with one more level in it.
    first, *others = [*unpacked.iterdir(), None]
    wrapped = first and others == [None] and first.name in (stem, given.name) and first.is_dir()
    return first if first and wrapped else unpacked, digest


def _writable(path: Path, size: int, folder: Path) -> Path:
    """A copy of an input that could only be mounted read-only, if that leaves the job half of the free disk."""
    if not path.is_relative_to(CONTAINER_INPUTS) or not os.statvfs(path).f_flag & os.ST_RDONLY:
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if 2 * size > shutil.disk_usage(folder).free:
            return path
        if path.is_dir():
            return shutil.copytree(path, folder / path.name, symlinks=True)
        return Path(shutil.copy2(path, folder / path.name))
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        return path


def complete_files(records: Records) -> list[FileEntry]:
    manifest = records.manifest()
    return [entry for entry in current_versions(manifest.files if manifest else ()) if entry.complete]


def fetch_all(records: Records, entries: list[FileEntry], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if bad := Download(records, folder).run(entries).bad:
        raise CorruptError(f"in {records.prefix}, {describe(bad)}.")


def _from_s3(access: Access, folder: Path) -> tuple[Path, str]:
    from facejob.inputs.remote import s3_objects

    store, objects, member = s3_objects(access.url, access.credentials)
    store.retry_budget = RetryBudget(120)

    def fetch(item: Listed) -> tuple[str, str]:
        path, digest = folder / item.key, hashlib.sha256()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            starts = range(0, item.size, BLOCK)
            for block in in_order(lambda at: store.get(item.key, at, min(BLOCK, item.size - at)), starts, 4):
                digest.update(block)
                file.write(block)
        return item.key.removeprefix(f"{member}/"), digest.hexdigest()

    hashes = list(in_order(fetch, (item for item in objects if item.size <= BLOCK), 16))
    hashes += in_order(fetch, (item for item in objects if item.size > BLOCK), 3)
    return folder / member, hashes[0][1] if objects[0].key == member else tree_digest(hashes)


def _from_hub(given: Input, access: Access, folder: Path) -> Path:
    from facejob.inputs.remote import HubSource
    from facejob.store.backends.hub_client import hub_api, translating

    source = HubSource.parse(access.url)
    patterns = [given.member, f"{given.member}/*"] if given.member else None

    def download() -> None:
        with translating(given.source):
            hub_api(access.credentials.secret if access.credentials else None).snapshot_download(
                source.repo,
                repo_type=source.kind,
                revision=given.digest,
                allow_patterns=patterns,
                local_dir=folder,
            )

    RetryBudget(120).call(download)
    shutil.rmtree(folder / ".cache" / "huggingface", ignore_errors=True)
    return folder / given.member


def _from_web(given: Input, access: Access, folder: Path) -> Path:
    from facejob.inputs.remote import web_response

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / given.member

    def download() -> str:
        digest = hashlib.sha256()
        with web_response(access.url) as response, path.open("wb") as file:
            for block in response.iter_raw(BLOCK):
                digest.update(block)
                file.write(block)
        return digest.hexdigest()

    if (found := RetryBudget(120).call(download)) != given.digest:
        raise FacejobError(f"{given.source} has the SHA-256 {found}, not {given.digest}.")
    return path
