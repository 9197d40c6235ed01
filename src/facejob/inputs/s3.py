"""An object or a folder in S3."""

import hashlib
import json
from dataclasses import replace
from itertools import islice
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.inputs.protocol import Fetched, InputSource, Preparation, Recipient, keep_only
from facejob.records.launch import Access, Credentials
from facejob.records.manifest import tree_digest
from facejob.records.spec import Input
from facejob.store.backends.s3 import S3Object, S3Store
from facejob.store.backends.s3_client import S3Address
from facejob.store.protocol import BLOCK, Store
from facejob.store.retry import RetryBudget


class S3Source(InputSource):
    refreshes = True

    def parse(self, name: str, typed: str, base: Path) -> Input:
        return Input(name=name, kind="s3", source=typed)

    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        objects = _objects(given.source, None)[1]
        version = tree_digest((item.key, f"{item.size} {item.etag}") for item in objects)
        return given.model_copy(update={"size": sum(item.size for item in objects), "version": version})

    def access(self, given: Input, typed: str, host: Recipient) -> Access:
        if host.sees_our_files:
            return Access(url=given.source)
        store = host.open_store(given.source)
        if not host.rented:
            return Access(url=store.portable_url(), credentials=store.own_credentials())
        address = S3Address.parse(given.source)
        bucket, key = host.open_store(str(replace(address, prefix=""))), address.prefix.rstrip("/")
        granted = bucket.host_credentials(host.settings, writes=None, reads=[key], seconds=host.seconds)
        theirs, first = S3Store(bucket.portable_url(), granted), _objects(given.source, None, most=1)[1][0]
        theirs.get(first.key, 0, 1)  # A key that may not decrypt is found out before a host is rented.
        return Access(url=store.portable_url(), credentials=granted)

    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        assert access
        bucket, objects, member = _objects(access.url, access.credentials)
        bucket.retry_budget = RetryBudget(120)
        # On a host that has had this input, only objects with a new ETag are fetched.
        note = folder.with_name("objects.json")
        had = json.loads(note.read_text()) if note.exists() else {}
        keep_only(folder, {item.key for item in objects if had.get(item.key, [None])[0] == item.etag})

        def download(item: S3Object) -> tuple[str, str]:
            path, digest = folder / item.key, hashlib.sha256()
            if path.exists():
                return item.key, had[item.key][1]
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                starts = range(0, item.size, BLOCK)
                for block in in_order(lambda at: bucket.get(item.key, at, min(BLOCK, item.size - at)), starts, 4):
                    digest.update(block)
                    file.write(block)
            return item.key, digest.hexdigest()

        hashes = dict(in_order(download, (item for item in objects if item.size <= BLOCK), 16))
        hashes.update(in_order(download, (item for item in objects if item.size > BLOCK), 3))
        note.write_text(json.dumps({item.key: [item.etag, hashes[item.key]] for item in objects if item.etag}))
        inside = ((key.removeprefix(f"{member}/"), sha256) for key, sha256 in hashes.items())
        return Fetched(folder / member, hashes.get(member) or tree_digest(inside))


def _objects(url: str, credentials: Credentials | None, most: int | None = None) -> tuple[Store, list[S3Object], str]:
    """A store on the whole bucket, the object or the folder's objects, and its key."""
    address = S3Address.parse(url)
    store, key = S3Store(str(replace(address, prefix="")), credentials), address.prefix.rstrip("/")
    objects = list(islice((item for item in store.objects(address.prefix) if not item.key.endswith("/")), most))
    if not objects and (first := next(store.objects(key), None)) and first.key == key:
        objects = [first]
    if not objects:
        raise FacejobError(f"there is nothing at {url}. Check the input's URL.")
    if bad := [item.key for item in objects if not {"", ".", ".."}.isdisjoint(item.key.split("/"))]:
        raise FacejobError(f"the key {bad[0]} in {url} can't be a file's path. Rename it.")
    return store, objects, key
