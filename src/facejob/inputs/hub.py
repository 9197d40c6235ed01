"""A model or a data set on the Hugging Face Hub, pinned to a commit."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret
from facejob.inputs.protocol import Fetched, InputSource, Preparation, Recipient
from facejob.records.launch import Access
from facejob.records.spec import Input
from facejob.store.backends.hub_client import hub_api, hub_credentials, translating
from facejob.store.protocol import NotFound, Store
from facejob.store.retry import RetryBudget


class _Address(NamedTuple):
    kind: str
    repo: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, url: str) -> "_Address":
        found = re.fullmatch(r"hf://(?:(dataset|model)s/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?", url)
        if not found or ".." in url.split("/"):
            raise FacejobError(f"can't read {url}. Write hf://[datasets/]OWNER/NAME[@REVISION][/PATH].")
        return cls(found[1] or "model", found[2], found[3] and unquote(found[3]), (found[4] or "").strip("/"))


class HubSource(InputSource):
    def parse(self, name: str, typed: str, base: Path) -> Input:
        return Input(name=name, kind="hf", source=typed, member=_Address.parse(typed).path)

    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        kind, repo, revision, path = _Address.parse(given.source)

        def pinned() -> Input:
            with translating(given.source):
                api = hub_api(find_secret("HF_TOKEN"))
                info = api.repo_info(repo, repo_type=kind, revision=revision, files_metadata=True)
            everything = getattr(info, "siblings", None) or ()
            files = [file for file in everything if not path or f"{file.rfilename}/".startswith(f"{path}/")]
            if not files:
                raise NotFound(f"{repo} has no {path or 'files'}.")
            return given.model_copy(update={"digest": info.sha, "size": sum(file.size or 0 for file in files)})

        return RetryBudget(10).call(pinned)

    def access(self, given: Input, typed: str, host: Recipient) -> Access:
        return Access(url=given.source, credentials=hub_credentials(trusted=not host.rented))

    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        assert access
        address, token = _Address.parse(access.url), access.credentials.secret if access.credentials else None
        patterns = [given.member, f"{given.member}/*"] if given.member else None

        def download() -> None:
            with translating(given.source):
                hub_api(token).snapshot_download(
                    address.repo,
                    repo_type=address.kind,
                    revision=given.digest,
                    allow_patterns=patterns,
                    local_dir=folder,
                )

        RetryBudget(120).call(download)
        shutil.rmtree(folder / ".cache" / "huggingface", ignore_errors=True)
        return Fetched(folder / given.member)
