"""One file on the web, named with its SHA-256."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx

from facejob.base.errors import FacejobError
from facejob.inputs.protocol import Fetched, InputSource, Preparation, Recipient
from facejob.records.launch import Access
from facejob.records.spec import Input
from facejob.store.protocol import BLOCK, Store
from facejob.store.retry import RetryBudget, ServiceError, TransientError

_SIGNED = re.compile(r"[?&][^=&]*(sig|token|key|credential|auth)[^=&]*=", re.IGNORECASE)


class WebSource(InputSource):
    def parse(self, name: str, typed: str, base: Path) -> Input:
        url, _, fragment = typed.partition("#")
        if "@" in urlsplit(url).netloc:
            raise FacejobError(f"the URL of the input {name} holds a password. Use a signed URL instead.")
        if not (digest := re.fullmatch("sha256[=:]([0-9a-f]{64})", fragment.lower())):
            raise FacejobError(f"the input {name} needs its SHA-256. End its URL with #sha256=HEX.")
        file = re.sub(r"[^\w.-]", "_", unquote(urlsplit(url).path).rpartition("/")[2]).lstrip(".") or "download"
        shown = url.partition("?")[0] if _SIGNED.search(url) else url
        return Input(name=name, kind="https", source=shown, digest=digest[1], member=file)

    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        def length() -> int:
            with _response(typed.partition("#")[0]) as response:
                return int(response.headers.get("Content-Length", 0))

        return given.model_copy(update={"size": RetryBudget(10).call(length)})

    def access(self, given: Input, typed: str, host: Recipient) -> Access:
        return Access(url=typed.partition("#")[0])

    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        assert access
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / given.member

        def download() -> str:
            digest = hashlib.sha256()
            with _response(access.url) as response, path.open("wb") as file:
                for block in response.iter_raw(BLOCK):
                    digest.update(block)
                    file.write(block)
            return digest.hexdigest()

        if (found := RetryBudget(120).call(download)) != given.digest:
            raise FacejobError(f"{given.source} has the SHA-256 {found}, not {given.digest}.")
        return Fetched(path)


@contextmanager
def _response(url: str) -> Iterator[httpx.Response]:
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
