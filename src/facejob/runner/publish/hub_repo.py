"""A model repository on the Hub: one commit, checked afterwards."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, RepoFile

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.text import some
from facejob.store.backends.hub_client import hub_api, own_token, translating
from facejob.store.protocol import NotFound
from facejob.store.retry import RetryBudget

T = TypeVar("T")


class HubRepo:
    def __init__(self, name: str) -> None:
        if not (token := own_token()):
            raise FacejobError("publishing needs a Hugging Face token that can write. Set HF_TOKEN.")
        self.name, self._api = name, hub_api(token)

    def _call(self, call: Callable[[], T], seconds: float = 15) -> T:
        def attempt() -> T:
            with translating(self.name):
                return call()

        return RetryBudget(seconds).call(attempt)

    def open(self, *, public: bool) -> bool:
        """Create it if need be, which is the only sure test of that right. Returns whether it is public."""
        api = self._api
        try:
            info = self._call(lambda: api.model_info(self.name))
        except NotFound:
            self._call(lambda: api.create_repo(self.name, private=not public, exist_ok=True))
            info = self._call(lambda: api.model_info(self.name))
        self._call(lambda: api.auth_check(self.name, write=True))
        return not info.private

    def text(self, path: str) -> str | None:
        with suppress(NotFound), tempfile.TemporaryDirectory() as folder:
            return self._download(path, None, folder).read_text(errors="replace")
        return None

    def _download(self, path: str, revision: str | None, folder: str) -> Path:
        return Path(self._call(lambda: self._api.hf_hub_download(self.name, path, revision=revision, local_dir=folder)))

    def commit(
        self, folder: Path, paths: Sequence[str], outdated: Sequence[str], title: str, description: str
    ) -> tuple[str, str]:
        """The commit and its URL. If all the files are there already, the Hub makes no new one."""
        deletions = [CommitOperationDelete(path) for path in self._files(outdated, None) if path in outdated]

        def send() -> tuple[str, str]:
            additions = [CommitOperationAdd(path, folder / path) for path in paths]
            self._api.preupload_lfs_files(self.name, additions, free_memory=False)
            if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
                raise CorruptError(f"the .gitignore of {self.name} would drop {some(ignored)}. Nothing was published.")
            made = self._api.create_commit(
                self.name, [*deletions, *additions], commit_message=title, commit_description=description
            )
            return made.oid, made.commit_url

        try:
            commit, url = self._call(send, 330)  # The Hub's rate limits are counted over five minutes.
        except ValueError as error:
            raise FacejobError(f"the Hub refused the files: {error}") from None
        arrived = self._files(paths, commit)
        if wrong := [path for path in paths if not self._has(arrived.get(path), folder / path, commit)]:
            raise CorruptError(f"commit {commit[:12]} of {self.name} lacks or has changed {some(wrong)}.")
        return commit, url

    def _files(self, paths: Sequence[str], commit: str | None) -> dict[str, RepoFile]:
        return {
            found.path: found
            for start in range(0, len(paths), 500)
            for found in self._call(
                partial(self._api.get_paths_info, self.name, [*paths[start : start + 500]], revision=commit), 330
            )
            if isinstance(found, RepoFile)
        }

    def _has(self, remote: RepoFile | None, local: Path, commit: str) -> bool:
        if remote is None:
            return False
        if remote.lfs and remote.lfs.sha256:
            return remote.lfs.sha256 == _digest(local, "sha256")
        header = f"blob {local.stat().st_size}\0".encode()
        if remote.blob_id == _digest(local, "sha1" if len(remote.blob_id) == 40 else "sha256", header):
            return True
        # Some repositories keep no hash that we can compute.
        with suppress(NotFound), tempfile.TemporaryDirectory(dir=local.parent) as folder:
            return _digest(self._download(remote.path, commit, folder), "sha256") == _digest(local, "sha256")
        return False


def _digest(path: Path, algorithm: str, start: bytes = b"") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, start)).hexdigest()
