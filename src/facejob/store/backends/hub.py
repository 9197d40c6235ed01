"""A store in a private Hugging Face bucket. The Hub keeps no SHA-256, so every write is read back."""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote

from huggingface_hub import BucketFile, get_session, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret
from facejob.base.settings import Settings
from facejob.records.launch import Credentials
from facejob.store.backends.hub_client import hub_api, hub_credentials, translating
from facejob.store.protocol import BLOCK, Listed, NotFound, Source, Store
from facejob.store.registry import HOST_HF_TOKEN
from facejob.store.retry import ServiceError

T = TypeVar("T")


class HubStore(Store):
    pace = 15  # A free account may make 1,000 API calls in five minutes, and a write takes two.

    def __init__(self, url: str, credentials: Credentials | None = None) -> None:
        super().__init__(url)
        found = re.fullmatch(r"hf://(?:buckets/)?(?!datasets/|spaces/)(\w[\w.-]*/\w[\w.-]*)(?:/(.*))?", url)
        if not found:
            raise FacejobError(f"{url} is not a bucket. Write hf://buckets/OWNER/NAME[/PREFIX].")
        self.bucket, self._root = found[1], f"{found[2]}/" if found[2] else ""
        self._token = credentials.secret if credentials else find_secret("HF_TOKEN")
        self._api = hub_api(self._token)

    def _retried(self, call: Callable[[], T]) -> T:
        def attempt() -> T:
            with translating(self.url):
                return call()

        return self.retry_budget.call(attempt)

    def own_credentials(self) -> Credentials | None:
        return hub_credentials(trusted=True)

    def host_credentials(
        self, settings: Settings, *, writes: str | None, reads: Sequence[str], seconds: float
    ) -> Credentials:
        if credentials := hub_credentials(trusted=False):
            return credentials
        raise FacejobError(
            f"a rented host needs its own token for {self.url}. Make a fine-grained token that may write "
            f"only that bucket, and set it as {HOST_HF_TOKEN}. Your publishing token is never sent."
        )

    def probe(self, prefix: str) -> None:
        try:
            private = self._retried(lambda: self._api.bucket_info(self.bucket)).private
        except NotFound:
            self._retried(lambda: self._api.create_bucket(self.bucket, private=True, exist_ok=True))
            private = self._retried(lambda: self._api.bucket_info(self.bucket)).private
        if not private:
            raise ServiceError(
                f"the bucket {self.bucket} is public, and a run holds your code and logs. "
                "Make it private, or name a new one."
            )
        super().probe(prefix)

    def _write(self, key: str, source: Source) -> bool:
        data: str | bytes
        if source.location and source.size > BLOCK:
            data = source.location
            for _ in source.blocks():
                pass
        else:
            data = b"".join(source.blocks())
        with translating(self.url):
            self._api.batch_bucket_files(self.bucket, add=[(data, self._root + key)])
        source.on_sent(source.size)
        return False

    def _read(self, key: str, start: int, length: int | None) -> Generator[bytes, None, None]:
        url, headers = self.link(key)
        if start or length:
            headers["Range"] = f"bytes={start}-{'' if length is None else start + length - 1}"
        with (
            translating(f"{self.url}/{key}"),
            get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=30) as reply,
        ):
            if reply.status_code != 416:
                hf_raise_for_status(reply)
                yield from reply.iter_bytes(BLOCK)

    def list(self, prefix: str, after: str = "") -> Iterator[Listed]:
        def files() -> Iterable[Listed]:
            tree = self._api.list_bucket_tree(self.bucket, self._root + prefix, recursive=True)
            return [Listed(f.path.removeprefix(self._root), f.size) for f in tree if isinstance(f, BucketFile)]

        with suppress(NotFound):
            found = self._retried(files)
            yield from sorted(item for item in found if item.key.startswith(prefix) and item.key > after)

    def delete(self, keys: Iterable[str]) -> None:
        if paths := [self._root + key for key in keys]:
            self._retried(lambda: self._api.batch_bucket_files(self.bucket, delete=paths))

    def link(self, key: str) -> tuple[str, dict[str, str]]:
        url = f"{self._api.endpoint}/buckets/{self.bucket}/resolve/{quote(self._root + key, safe='')}"
        return url, build_hf_headers(token=self._token, library_name="facejob")
