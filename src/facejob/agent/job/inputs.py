"""Bringing a job's inputs to the host."""

import os
import shutil
from pathlib import Path

from facejob.inputs.registry import source_of
from facejob.providers.host_folder import CONTAINER_INPUTS
from facejob.records.launch import Access
from facejob.records.spec import Input
from facejob.store.protocol import Store
from facejob.store.unpack import archive_stem, unpack


def stage_input(given: Input, access: Access | None, store: Store, folder: Path) -> tuple[Path, str | None]:
    """The input's path, and its digest if that could not be known before."""
    fetched = folder / given.name / "fetched"
    path, digest, is_original = source_of(given).fetch(given, access, store, fetched)
    stem = archive_stem(path.name)
    if stem is None or not path.is_file():
        return _writable(path, given.size, fetched), digest
    unpacked = folder / given.name / "unpacked"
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
