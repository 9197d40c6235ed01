"""A file or folder on this machine. It is used in place if the host can see it, and is uploaded otherwise."""

from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.text import readable_name
from facejob.inputs.local_tree import Memory, scan
from facejob.inputs.protocol import Fetched, InputSource, Preparation, Recipient
from facejob.inputs.uploads import Upload
from facejob.records.launch import Access
from facejob.records.spec import Input
from facejob.store.protocol import Store


class LocalSource(InputSource):
    def parse(self, name: str, typed: str, base: Path) -> Input:
        path = base / Path(typed).expanduser()
        if not typed or not path.exists():
            raise FacejobError(f"the input {name} is {path if typed else 'empty'}, which doesn't exist.")
        # The name of a linked file may be all that says what it is.
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        if readable_name(str(path)) != str(path):
            raise FacejobError(f"the path of the input {name} is not UTF-8. Rename it.")
        return Input(name=name, kind="local", source=str(path))

    def path_here(self, given: Input) -> Path:
        return Path(given.source)

    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        tree = scan(Path(given.source))
        if not tree.files:
            raise FacejobError(f"the input {given.name} is {given.source}, which has no files.")
        upload = Upload.of(tree, Memory(preparation.cache), preparation.show)
        given = given.model_copy(update={"digest": upload.digest, "size": tree.size})
        if preparation.host_shares_our_disk and not (preparation.host_is_a_container and tree.links_lead_out):
            return given
        prefix = upload.to(preparation.store)
        member = "" if tree.path.is_dir() else tree.path.name
        return given.model_copy(update={"kind": "stored", "prefixes": {"": prefix}, "member": member})

    def access(self, given: Input, typed: str, host: Recipient) -> Access:
        return Access(url=given.source if host.sees_our_files else host.mount(given))

    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        assert access
        return Fetched(Path(access.url), is_original=True)
