"""Back ends from other packages. The provider in `package` also runs the providers' contract suite."""

import ast
from pathlib import Path

import facejob
from facejob.inputs.registry import INPUTS
from facejob.providers.registry import PROVIDERS
from facejob.store.registry import STORES

MODULE = """
from facejob.inputs.protocol import Fetched, InputSource
from facejob.inputs.registry import InputKind
from facejob.records.spec import Input
from facejob.store.backends.folder import FolderStore
from facejob.store.registry import StoreKind

class Vault(FolderStore):
    def __init__(self, url, credentials):
        super().__init__(url.removeprefix("vault://"))
        self.url = url

class Words(InputSource):
    def parse(self, name, typed, base):
        return Input(name=name, kind="words", source=typed)
    def prepare(self, given, typed, preparation):
        return given
    def access(self, given, typed, host):
        return None
    def fetch(self, given, access, store, folder):
        folder.mkdir(parents=True)
        (folder / "text").write_text(given.source.removeprefix("words://"))
        return Fetched(folder / "text")

STORE, INPUT = StoreKind("extras:Vault", "vault://FOLDER"), InputKind("extras:Words", ("words://",))
"""


def install(user, entry_points):
    site = user.folder / "site"
    (site / "extras-1.dist-info").mkdir(parents=True)
    (site / "extras.py").write_text(MODULE)
    (site / "extras-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1\n")
    (site / "extras-1.dist-info/entry_points.txt").write_text(entry_points)
    user.env["PYTHONPATH"] = str(site)


def test_a_store_and_an_input_source_are_found_through_their_entry_points(user):
    install(user, "[facejob.stores]\nvault = extras:STORE\n[facejob.inputs]\nwords = extras:INPUT\n")
    user.env["FACEJOB_STORE"] = f"vault://{user.folder}/vault"
    user.script("write('model.pt', open('said', 'rb').read())")
    user("run", "train.py", "--input", "said=words://hello")
    assert user.files() == {"model.pt": b"hello"} and list(user.folder.glob("vault/runs/*/result.json"))
    assert "plug-in" in user.error("run", "train.py", "--on", "docker")
    assert "vault://FOLDER" in user.error("runs", "list", "--store", "gs://bucket")


def test_a_broken_plug_in_is_named_and_spares_the_built_in_back_ends(user):
    install(user, "[facejob.providers]\nbroken = extras:NOTHING\n")
    user.script("")
    assert "the plug-in broken" in user.error("run", "train.py", "--on", "broken")
    user("run", "train.py")


def test_only_a_back_end_and_its_registry_test_for_its_name():
    names = {*PROVIDERS.built_in, *STORES.built_in, *INPUTS.built_in} - {"file"}
    names |= {name.removesuffix("://") + ending for name in names for ending in (":", "://")}
    root, found = Path(facejob.__file__).parent, []
    for path in root.rglob("*.py"):
        name = path.relative_to(root).as_posix()
        if name.startswith(("jobs/", "providers/", "store/backends/", "inputs/")) or path.name == "registry.py":
            continue
        if name in ("records/notice.py", "runner/drive/detached/remote.py"):
            continue  # A webhook's and a driver's URL name no back end.
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare) or getattr(getattr(node, "func", None), "attr", "") == "startswith":
                words = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                found += [f"{name}:{node.lineno}"] * bool(words & names)
    assert not found
