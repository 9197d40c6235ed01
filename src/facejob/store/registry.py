"""From a store's URL to its back end. Each is imported only when it is used."""

import os

from facejob.base.errors import FacejobError
from facejob.records.launch import Credentials
from facejob.store.protocol import Store


def is_folder(url: str) -> bool:
    return "://" not in url


def normalize_url(url: str) -> str:
    url = url.strip().removeprefix("file://")
    if is_folder(url):
        if url.lower().startswith(("s3:", "hf:")):
            raise FacejobError(f"the store {url} looks like a mistyped URL. Write {url[:2]}://BUCKET/PREFIX.")
        return os.path.abspath(os.path.expanduser(url))
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("s3", "hf"):
        raise FacejobError(
            f"{scheme}:// is not a kind of store. Give a folder, s3://BUCKET/PREFIX or hf://buckets/OWNER/NAME."
            " Other S3 services take s3://BUCKET/PREFIX?endpoint=https://HOST."
        )
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def open_store(url: str, credentials: Credentials | None = None) -> Store:
    if url.startswith("s3://"):
        from facejob.store.backends.s3 import S3Store

        return S3Store(url, credentials)
    if url.startswith("hf://"):
        from facejob.store.backends.hub import HubStore

        return HubStore(url, credentials)
    if url.startswith("ssh://"):
        from facejob.store.backends.ssh import SshStore

        return SshStore(url)
    from facejob.store.backends.folder import FolderStore

    return FolderStore(url)
