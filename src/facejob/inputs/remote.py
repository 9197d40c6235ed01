"""Inputs that live elsewhere. The client checks them with the same calls that the agent fetches them with."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from facejob.base.errors import FacejobError
from facejob.records.launch import Credentials
from facejob.store.protocol import Listed, Store
from facejob.store.retry import ServiceError, TransientError

if TYPE_CHECKING:
    import httpx


def s3_objects(url: str, credentials: Credentials | None) -> tuple[Store, list[Listed], str]:
    """A store on the whole bucket, the object or the folder's objects, and its key."""
    from facejob.store.backends.s3 import S3Store
    from facejob.store.backends.s3_client import S3Address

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


class HubSource(NamedTuple):
    kind: str
    repo: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, url: str) -> "HubSource":
        found = re.fullmatch(r"hf://(?:(dataset|model)s/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?", url)
        if not found or ".." in url.split("/"):
            raise FacejobError(f"can't read {url}. Write hf://[datasets/]OWNER/NAME[@REVISION][/PATH].")
        return cls(found[1] or "model", found[2], found[3] and unquote(found[3]), (found[4] or "").strip("/"))


@contextmanager
def web_response(url: str) -> Iterator["httpx.Response"]:
    import httpx

    shown = url.partition("?")[0]  # A query may hold a signature.
    try:
        headers = {"Accept-Encoding": "identity"}
        with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                transient = response.status_code == 429 or response.is_server_error
                raise (TransientError if transient else ServiceError)(f"{shown} answered {response.status_code}.")
            yield response
    except httpx.HTTPError as error:
        raise TransientError(f"can't reach {shown} ({type(error).__name__}).") from None
    except httpx.InvalidURL as error:
        raise FacejobError(f"{shown} is not a URL: {error}") from None
