"""Files on this machine as inputs: named by their content, and uploaded once."""

import hashlib
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.globs import CREDENTIALS, Globs
from facejob.base.parallel import in_order
from facejob.base.units import MIB, counted, size
from facejob.records.manifest import Manifest, tree_digest
from facejob.store.layout import Records, input_prefix
from facejob.store.protocol import SourceChanged, Store
from facejob.store.upload import LocalFile, Uploader

_SETTLED_NS = 2 * 10**9


@dataclass
class LocalTree:
    path: Path
    files: list[LocalFile] = field(default_factory=list)
    links_lead_out: bool = False
    """A container that mounts it would find them broken."""
    changed_ns: int = 0

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def scan(path: Path) -> LocalTree:
    """Links are followed, since data sets are often made of them."""
    tree, left_out = LocalTree(path), Globs([".git", *CREDENTIALS])

    def add(name: str, location: str, found: os.stat_result) -> None:
        tree.files.append(LocalFile(name, location, found.st_size, found.st_mtime_ns))
        tree.changed_ns = max(tree.changed_ns, found.st_ctime_ns)

    def walk(folder: str, prefix: str, above: frozenset[tuple[int, int]]) -> None:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name[0] == "." and entry.name in left_out:
                continue
            if entry.is_symlink():
                absolute = os.readlink(entry).startswith("/")
                tree.links_lead_out |= absolute or not Path(entry).resolve().is_relative_to(path)
                if not os.path.exists(entry):
                    continue
            found = entry.stat()
            if stat.S_ISREG(found.st_mode):
                add(prefix + entry.name, entry.path, found)
            elif stat.S_ISDIR(found.st_mode) and (identity := (found.st_dev, found.st_ino)) not in above:
                walk(entry.path, f"{prefix}{entry.name}/", above | {identity})

    try:
        if path.is_dir():
            walk(str(path), "", frozenset([(path.stat().st_dev, path.stat().st_ino)]))
        else:
            add(path.name, str(path), path.stat())
    except OSError as error:
        raise FacejobError(f"can't read the input {error.filename}: {error.strerror}.") from None
    return tree


def digest_of_tree(tree: LocalTree, cache: Path, show: Callable[[str], None]) -> str:
    """A tree whose names, sizes and times are unchanged is not read again."""
    listing = "".join(f"{file.name}\0{file.size} {file.modified_ns}\n" for file in tree.files)
    key = hashlib.sha256(os.fsencode(f"{tree.path}\0{tree.changed_ns}\0{listing}")).hexdigest()
    known = cache / "inputs" / key
    with suppress(FileNotFoundError):
        if len(digest := known.read_text()) == 64:
            return digest
    settled = time.time_ns() - tree.changed_ns > _SETTLED_NS
    if tree.size > 256 * MIB or len(tree.files) > 10_000:
        show(f"hashing {tree.path} ({counted(len(tree.files), 'file')}, {size(tree.size)})")

    def hashed(file: LocalFile) -> tuple[str, str]:
        try:
            return file.name, file.sha256()
        except SourceChanged as change:
            raise FacejobError(f"can't use the input {file.location}: {change}.") from None

    small = [hashed(file) for file in tree.files if file.size < MIB]
    digest = tree_digest([*small, *in_order(hashed, (file for file in tree.files if file.size >= MIB), 4)])
    if settled:
        known.parent.mkdir(parents=True, exist_ok=True)
        known.write_text(digest)
    return digest


def upload_once(tree: LocalTree, digest: str, store: Store, show: Callable[[str], None]) -> str:
    """Returns the prefix."""
    records = Records(store, input_prefix(digest))
    if records.manifest_names():
        return records.prefix
    sent, total = 0, tree.size

    def count(more: int) -> None:
        nonlocal sent
        sent += more
        show(f"uploading {tree.path.name} ({size(total)})\t{min(sent / max(total, 1), 1):.0%}")

    entries = []
    for file, outcome in Uploader[LocalFile](store, records.prefix, count).upload(tree.files):
        if isinstance(outcome, SourceChanged):
            raise FacejobError(f"can't use the input {file.location}: {outcome}.")
        entries.append(outcome)
    if tree_digest((entry.name, entry.sha256) for entry in entries) != digest:
        raise FacejobError(f"the input {tree.path} changed while it was uploaded. Try again.")
    records.commit(Manifest.model_construct(files=entries))
    return records.prefix
