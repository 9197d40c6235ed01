"""Files on this machine as an input, named by their content."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.globs import CREDENTIALS, Globs
from facejob.base.parallel import in_order
from facejob.base.units import MIB, counted, size
from facejob.store.backends.folder import FolderStore
from facejob.store.protocol import SourceChanged
from facejob.store.upload import LocalFile, stamp_of

_SETTLED_NS = 2 * 10**9


@dataclass
class LocalTree:
    path: Path
    files: list[LocalFile] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)
    """Of each file. It is 0 for one so new that it could be written again within a tick of the file clock."""
    links_lead_out: bool = False
    """A container that mounts it would find them broken."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def scan(path: Path) -> LocalTree:
    """Links are followed, since data sets are often made of them."""
    tree, left_out = LocalTree(path), Globs([".git", *CREDENTIALS])
    settled = time.time_ns() - _SETTLED_NS

    def add(name: str, location: str, found: os.stat_result) -> None:
        tree.files.append(LocalFile(name, location, found.st_size, found.st_mtime_ns))
        tree.stamps.append(stamp_of(found) if found.st_ctime_ns < settled else 0)

    def walk(folder: str, prefix: str, above: frozenset[tuple[int, int]]) -> None:
        for entry in sorted(os.scandir(folder), key=attrgetter("name")):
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


class Memory:
    """What this machine remembers of inputs. Losing any of it costs only time."""

    def __init__(self, cache: Path | None) -> None:
        self._store = FolderStore(cache / "inputs", durable=False) if cache else None
        if self._store:
            self._store.retry_budget.reset(0)

    def recall(self, *about: object) -> Any:
        with suppress(FacejobError, ValueError):
            return json.loads(self._store.get(_key(about))) if self._store else None
        return None

    def remember(self, value: object, *about: object) -> None:
        with suppress(FacejobError):
            if self._store:
                self._store.put(_key(about), json.dumps(value).encode())


def _key(about: tuple[object, ...]) -> str:
    return f"{about[0]}-{hashlib.sha256(ascii(about).encode()).hexdigest()[:32]}.json"


def hashes_of(tree: LocalTree, memory: Memory, show: Callable[[str], None]) -> dict[str, str]:
    """Each file's SHA-256, by name. One that has not changed since last time is not read again."""
    names, stamps, sums = memory.recall("hashes", str(tree.path)) or ([], [], [])
    known = {(name, stamp): sha256 for name, stamp, sha256 in zip(names, stamps, sums, strict=True) if stamp}
    hashes = {f.name: known.get((f.name, stamp), "") for f, stamp in zip(tree.files, tree.stamps, strict=True)}
    unknown = [file for file in tree.files if not hashes[file.name]]
    if (total := sum(file.size for file in unknown)) > 256 * MIB or len(unknown) > 10_000:
        show(f"hashing {tree.path} ({counted(len(unknown), 'file')}, {size(total)})")

    def hashed(file: LocalFile) -> tuple[str, str]:
        try:
            return file.name, file.sha256()
        except SourceChanged as change:
            raise FacejobError(f"can't use the input {file.location}: {change}.") from None

    hashes.update(hashed(file) for file in unknown if file.size < MIB)
    hashes.update(in_order(hashed, (file for file in unknown if file.size >= MIB), 4))
    # A few small files are read again sooner than a long list is written.
    if total > 8 * MIB or len(unknown) > len(tree.files) // 100:
        memory.remember([list(hashes), tree.stamps, list(hashes.values())], "hashes", str(tree.path))
    return hashes
