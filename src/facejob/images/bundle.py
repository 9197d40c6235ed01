"""The job's code as one tar that depends only on names and bytes."""

import codecs
import hashlib
import os
import secrets
import tarfile
import time
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from facejob.images.selection import Selection
from facejob.store.tar import TAR_END, tar_header, tar_padding

_UNUSED_SECONDS = 86400
SETTLED_NS = 2 * 10**9
"""A file edited within one tick of its clock could keep its stamp."""


class Bundle(NamedTuple):
    path: Path
    sha256: str


def bundle_code(selection: Selection, cache: Path) -> Bundle:
    """Unchanged files are not read again."""
    folder = cache / "code"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    names = os.fsencode("\0".join([*(file.name for file in selection.files), "", *selection.empty_folders]))
    listing = folder / hashlib.sha256(names + array("q", [file.stamp for file in selection.files])).hexdigest()
    with suppress(FileNotFoundError):
        sha256 = listing.read_text()
        os.utime(folder / f"{sha256}.tar")
        return Bundle(folder / f"{sha256}.tar", sha256)
    for old in folder.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - old.stat().st_mtime > _UNUSED_SECONDS:
                old.unlink()
    settled = time.time_ns() - max((file.changed_ns for file in selection.files), default=0) > SETTLED_NS
    partial, digest = folder / secrets.token_hex(8), hashlib.sha256()
    with partial.open("wb") as tar:
        for piece in _pieces(selection):
            tar.write(piece)
            digest.update(piece)
    path = partial.replace(folder / f"{digest.hexdigest()}.tar")
    if settled:
        listing.write_text(digest.hexdigest())
    return Bundle(path, digest.hexdigest())


def _pieces(selection: Selection) -> Iterator[bytes]:
    for file in selection.files:
        if file.link:
            yield _header(file.name, tarfile.SYMTYPE, file.link)
        else:
            data = _runnable(file.name, file.read())
            yield from (
                tar_header(file.name, len(data), 0o755 if file.executable else 0o644),
                data,
                tar_padding(len(data)),
            )
    for name in selection.empty_folders:
        yield _header(name, tarfile.DIRTYPE)
    yield TAR_END


def _header(name: str, kind: bytes, link: str = "") -> bytes:
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.mode, member.mtime = kind, link, 0o755, 946_684_800
    return member.tobuf(tarfile.GNU_FORMAT)


def _runnable(name: str, data: bytes) -> bytes:
    """Neither a shell nor `#!` takes Windows' line ends, or its byte order mark."""
    is_script = name.endswith((".sh", ".bash")) or data.startswith((b"#!", codecs.BOM_UTF8 + b"#!"))
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n") if is_script and b"\0" not in data else data
