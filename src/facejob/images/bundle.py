"""The job's code as one tar that depends only on names and bytes."""

import hashlib
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.images.selection import Selection
from facejob.store.tar import TAR_END, tar_header, tar_padding

_UNUSED_SECONDS = 86400
_SETTLED_NS = 2 * 10**9  # A file edited within one tick of its clock could keep its stamp.


class Bundle(NamedTuple):
    path: Path
    sha256: str


def bundle_code(selection: Selection, cache: Path) -> Bundle:
    """Unchanged files are not read again."""
    folder = cache / "code"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    listing = folder / hashlib.sha256(ascii(selection.files).encode()).hexdigest()
    with suppress(FileNotFoundError):
        sha256 = listing.read_text()
        os.utime(folder / f"{sha256}.tar")
        return Bundle(folder / f"{sha256}.tar", sha256)
    for old in folder.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - old.stat().st_mtime > _UNUSED_SECONDS:
                old.unlink()
    settled = all(time.time_ns() - file.stamp[1] > _SETTLED_NS for file in selection.files)
    partial, digest = folder / secrets.token_hex(8), hashlib.sha256()
    with partial.open("wb") as tar:
        for file in selection.files:
            try:
                data = Path(file.location).read_bytes()
            except OSError as error:
                raise FacejobError(f"can't read {file.location}: {error.strerror}. List it in .gitignore.") from None
            for piece in (
                tar_header(file.name, len(data), 0o755 if file.executable else 0o644),
                data,
                tar_padding(len(data)),
            ):
                tar.write(piece)
                digest.update(piece)
        tar.write(TAR_END)
        digest.update(TAR_END)
    path = partial.replace(folder / f"{digest.hexdigest()}.tar")
    if settled:
        listing.write_text(digest.hexdigest())
    return Bundle(path, digest.hexdigest())
