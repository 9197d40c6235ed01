"""Unpacking archives. Only files and folders are made, and only inside the target."""

import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from facejob.base.errors import FacejobError
from facejob.base.units import MIB, size

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def archive_stem(name: str) -> str | None:
    """None if the name is not an archive's."""
    return next((name[: -len(suffix)] for suffix in _SUFFIXES if name.lower().endswith(suffix)), None)


def unpack(archive: Path, target: Path, hashes: dict[str, str] | None = None) -> None:
    """`hashes` is given each file's SHA-256."""
    target.mkdir(parents=True, exist_ok=True)
    writer = _Writer(archive, target, hashes)
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                writer.reserve(sum(info.file_size for info in zipped.infolist()))
                for info in zipped.infolist():
                    name = info.filename.replace("\\", "/")
                    if not name.startswith("__MACOSX/"):
                        writer.write(name, None if name.endswith("/") else zipped.open(info), 0)
        else:
            with tarfile.open(archive) as tar:
                for member in tar:
                    if not member.isdev():
                        writer.reserve(member.size)
                        # A link becomes a copy of its target in the archive.
                        writer.write(member.name, tar.extractfile(member), member.mode)
    except KeyError as error:
        raise FacejobError(f"{archive.name} has a link that leads out of it: {error.args[0]}.") from None
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
    ) as error:
        raise FacejobError(f"can't unpack {archive.name}: {str(error).splitlines()[0]}.") from None


class _Writer:
    def __init__(self, archive: Path, target: Path, hashes: dict[str, str] | None) -> None:
        self._name, self._target, self._hashes = archive.name, target, hashes
        self._free = self._room = shutil.disk_usage(target).free
        self._folders: set[str] = set()

    def reserve(self, needed: int) -> None:
        self._room -= needed
        if self._room < 0:
            raise FacejobError(f"{self._name} unpacks to more than the {size(self._free)} of free disk.")

    def write(self, name: str, content: IO[bytes] | None, mode: int) -> None:
        if name.startswith("/") or ".." in name.split("/"):
            raise FacejobError(f"{self._name} has a path that leads out of it: {name}.")
        path = f"{self._target}/{name}"
        folder = path if content is None else os.path.dirname(path)
        if folder not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        if content is not None:
            with content, open(path, "wb") as file:
                if self._hashes is None:
                    shutil.copyfileobj(content, file)
                else:
                    digest = hashlib.sha256()
                    while block := content.read(MIB):
                        digest.update(block)
                        file.write(block)
                    self._hashes[name] = digest.hexdigest()
            if mode & 0o100:
                os.chmod(path, 0o755)
