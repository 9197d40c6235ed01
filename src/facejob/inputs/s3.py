"""An object or a folder in S3."""

import hashlib
from dataclasses import replace
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.inputs.protocol import Fetched, InputSource, Preparation, Recipient
from facejob.records.launch import Access, Credentials
from facejob.records.manifest import tree_digest
from facejob.records.spec import Input
from facejob.store.backends.s3 import S3Store
from facejob.store.backends.s3_client import S3Address
from facejob.store.protocol import BLOCK, Listed, Store
from facejob.store.retry import RetryBudget


class S3Source(InputSource):
    def parse(self, name: str, typed: str, base: Path) -> Input:
        return Input(name=name, kind="s3", source=typed)

    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        return given.model_copy(update={"size": sum(item.size for item in _objects(given.source, None)[1])})

    def access(self, given: Input, typed: str, host: Recipient) -> Access:
        if host.sees_our_files:
            return Access(url=given.source)
        store = host.open_store(given.source)
        if not host.rented:
            return Access(url=store.portable_url(), credentials=store.own_credentials())
        address = S3Address.parse(given.source)
        bucket, key = host.open_store(str(replace(address, prefix=""))), address.prefix.rstrip("/")
        granted = bucket.host_credentials(host.settings, writes=None, reads=[key], seconds=host.seconds)
        return Access(url=store.portable_url(), credentials=granted)

    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        assert access
        bucket, objects, member = _objects(access.url, access.credentials)
        bucket.retry_budget = RetryBudget(120)

        def download(item: Listed) -> tuple[str, str]:
            path, digest = folder / item.key, hashlib.sha256()
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                starts = range(0, item.size, BLOCK)
                for block in in_order(lambda at: bucket.get(item.key, at, min(BLOCK, item.size - at)), starts, 4):
                    digest.update(block)
                    file.write(block)
            return item.key.removeprefix(f"{member}/"), digest.hexdigest()

        hashes = list(in_order(download, (item for item in objects if item.size <= BLOCK), 16))
        hashes += in_order(download, (item for item in objects if item.size > BLOCK), 3)
        return Fetched(folder / member, hashes[0][1] if objects[0].key == member else tree_digest(hashes))


def _objects(url: str, credentials: Credentials | None) -> tuple[Store, list[Listed], str]:
    """A store on the whole bucket, the object or the folder's objects, and its key."""
    address = S3Address.parse(url)
    store, key = S3Store(str(replace(address, prefix="")), credentials), address.prefix.rstrip("/")
    objects = [item for item in store.list(address.prefix) if not item.key.endswith("/")]
    if not objects and (first := next(store.list(key), None)) and first.key == key:
        objects = [first]
    if not objects:
        raise FacejobError(f"there is nothing at {url}. Check the input's URL.")
    if bad := [item.key for item in objects if not {"", ".", ".."}.isdisjoint(item.key.split("/"))]:
        raise FacejobError(f"the key {bad[0]} in {url} can't be a file's path. Rename it.")
    return store, objects, key
