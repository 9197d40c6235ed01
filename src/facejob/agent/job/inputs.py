"""Bringing a job's inputs to the host. A host that serves another run keeps them, and fetches only what it lacks."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from facejob.inputs.registry import source_of
from facejob.providers.host_folder import CONTAINER_INPUTS
from facejob.records.launch import Access
from facejob.records.spec import Input
from facejob.store.protocol import Store
from facejob.store.unpack import archive_stem, unpack
from facejob.store.upload import stamp_of

_FETCHED, _UNPACKED, _NOTE = "fetched", "unpacked", "staged.json"


@dataclass
class _Note:
    """An input as it was before its job began."""

    content: list[str | None] | None
    path: str
    digest: str | None
    stamps: dict[str, int]


def stage_input(
    given: Input, access: Access | None, store: Store, folder: Path, kept: Path | None = None
) -> tuple[Path, str | None]:
    """The input's path, and its digest if that could not be known before. `kept` has an earlier run's inputs."""
    own = folder / given.name
    if kept and (note := _take_back(given, own, kept)):
        return own / note.path, note.digest
    path, digest = _fetch(given, access, store, own)
    if kept and path.is_relative_to(own):
        note = _Note(_content(given), str(path.relative_to(own)), digest, dict(_stamps(own)))
        with suppress(OSError):
            (own / _NOTE).write_text(json.dumps(vars(note)))
    return path, digest


def keep_inputs(folder: Path, kept: Path) -> None:
    """Move a run's inputs aside for the next one. They take the place of older ones, so the disk doesn't fill."""
    shutil.rmtree(kept, ignore_errors=True)
    for note in folder.glob(f"*/{_NOTE}"):
        with suppress(OSError):
            kept.mkdir(parents=True, exist_ok=True)
            note.parent.rename(kept / note.parent.name)


def _content(given: Input) -> list[str | None] | None:
    return [given.kind, given.digest, given.version, given.member] if given.digest or given.version else None


def _take_back(given: Input, own: Path, kept: Path) -> _Note | None:
    """The note, if `own` now holds exactly this input. Otherwise it may hold files for the source to build on."""
    try:
        (kept / given.name).rename(own)
        note = _Note(**json.loads((own / _NOTE).read_text()))
        if _undo_the_job(own, note) and note.content and note.content == _content(given):
            return note
        if source_of(given).refreshes and (note.content or [None])[0] == given.kind:
            shutil.rmtree(own / _UNPACKED, ignore_errors=True)
            (own / _NOTE).unlink()
            return None
    except (OSError, ValueError, TypeError):
        pass
    shutil.rmtree(own, ignore_errors=True)
    return None


def _undo_the_job(own: Path, note: _Note) -> bool:
    """Remove whatever the job added or changed. True if all else is still there."""
    intact = 0
    for name, stamp in _stamps(own):
        if note.stamps.get(name) == stamp:
            intact += 1
        else:
            (os.rmdir if name.endswith("/") else os.unlink)(own / name)
    return intact == len(note.stamps)


def _stamps(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, int]]:
    """A folder comes after what it holds, and only its mode counts."""
    for entry in list(os.scandir(folder)):
        found, name = entry.stat(follow_symlinks=False), prefix + entry.name
        if entry.is_dir(follow_symlinks=False):
            yield from _stamps(entry.path, f"{name}/")
            yield f"{name}/", found.st_mode
        elif name != _NOTE:
            yield name, stamp_of(found)


def _fetch(given: Input, access: Access | None, store: Store, own: Path) -> tuple[Path, str | None]:
    path, digest, is_original = source_of(given).fetch(given, access, store, own / _FETCHED)
    stem = archive_stem(path.name)
    if stem is None or not path.is_file():
        return _writable(path, given.size, own / _FETCHED), digest
    unpacked = own / _UNPACKED
    unpack(path, unpacked)
    if not is_original:
        path.unlink()
    # Archiving the folder `data` gives `data.zip` with one more level in it.
    first, *others = [*unpacked.iterdir(), None]
    wrapped = first and others == [None] and first.name in (stem, given.name) and first.is_dir()
    return first if first and wrapped else unpacked, digest


def _writable(path: Path, size: int, folder: Path) -> Path:
    """A copy of an input that could only be mounted read-only, if that leaves the job half of the free disk."""
    if not path.is_relative_to(CONTAINER_INPUTS) or not os.statvfs(path).f_flag & os.ST_RDONLY:
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if 2 * size > shutil.disk_usage(folder).free:
            return path
        if path.is_dir():
            return shutil.copytree(path, folder / path.name, symlinks=True)
        return Path(shutil.copy2(path, folder / path.name))
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        return path
