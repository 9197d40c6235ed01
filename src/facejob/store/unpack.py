"""Unpacking archives. Files, folders and links are made, only inside the target, and no link leads out of it."""

import hashlib
import lzma
import mmap
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from facejob.base.errors import FacejobError
from facejob.base.units import KIB, MIB, size

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_BLOCK, _LEAST_ON_DISK = tarfile.BLOCKSIZE, 4 * KIB


def archive_stem(name: str) -> str | None:
    """None if the name is not an archive's."""
    return next((name[: -len(suffix)] for suffix in _SUFFIXES if name.lower().endswith(suffix)), None)


def unpack(archive: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    writer = _Writer(archive, target)
    try:
        _unpack_zip(archive, writer) if archive.suffix.lower() == ".zip" else _unpack_tar(archive, writer)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise FacejobError(f"can't unpack {archive.name}: {str(error).splitlines()[0]}.") from None
    except OSError as error:
        raise FacejobError(f"can't unpack {archive.name}: {error}.") from None
    finally:
        writer.check_links()


def _unpack_zip(archive: Path, writer: "_Writer") -> None:
    with zipfile.ZipFile(archive) as zipped:
        writer.reserve(sum(max(info.file_size, _LEAST_ON_DISK) for info in zipped.infolist()))
        for info in zipped.infolist():
            name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16
            if name.startswith("__MACOSX/"):
                continue
            if stat.S_ISLNK(mode):
                member = tarfile.TarInfo(name)
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(zipped.open(info).read(4 * KIB))
                writer.link(member)
            else:
                writer.write(name, None if name.endswith("/") else zipped.open(info), mode)


def _unpack_tar(archive: Path, writer: "_Writer") -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            writer.reserve(max(member.size, _LEAST_ON_DISK))
            if member.issym() or member.islnk():
                writer.link(member)
            elif not member.isdev():
                writer.write(member.name, tar.extractfile(member), member.mode)


class _Writer:
    def __init__(self, archive: Path, target: Path) -> None:
        self._name, self._target = archive.name, os.path.realpath(target)
        self._free = self._room = shutil.disk_usage(target).free
        self._folders: dict[str, str] = {}
        self._links: dict[str, str] = {}

    def reserve(self, needed: int) -> None:
        self._room -= needed
        if self._room < 0:
            raise FacejobError(f"{self._name} unpacks to more than the {size(self._free)} of free disk.")

    def write(self, name: str, content: IO[bytes] | None, mode: int) -> None:
        if content is None:
            self._folder(name, name)
            return
        path = self._free_place(name)
        with content, open(path, "xb") as file:
            shutil.copyfileobj(content, file, MIB)
        if mode & 0o100:
            os.chmod(path, 0o755)

    def link(self, member: tarfile.TarInfo) -> None:
        path = self._free_place(member.name)
        source = os.path.join(os.path.dirname(path) if member.issym() else self._target, member.linkname)
        if not self._is_inside(source) or not _passes_data_filter(member, self._target):
            raise self._leads_out("link", f"{member.name} -> {member.linkname}")
        if member.islnk():
            os.link(os.path.realpath(source, strict=True), path)
        else:
            os.symlink(member.linkname, path)
            self._links[path] = member.name

    def check_links(self) -> None:
        """A later link can change where an earlier one leads."""
        if escaping := [path for path in self._links if not self._is_inside(path)]:
            for path in escaping:
                os.unlink(path)
            raise self._leads_out("link", self._links[escaping[0]])

    def _free_place(self, name: str) -> str:
        parent, _, own = name.rstrip("/").rpartition("/")
        if name.startswith("/") or own in ("", ".", ".."):
            raise self._leads_out("path", name)
        path = f"{self._folder(parent, name)}/{own}"
        with suppress(FileNotFoundError):
            os.unlink(path)
            self._links.pop(path, None)
            self._folders.clear()
        return path

    def _folder(self, folder: str, name: str) -> str:
        """Its real path, once it is there."""
        if folder not in self._folders:
            path = f"{self._target}/{folder}"
            if folder.startswith("/") or ".." in folder.split("/") or not self._is_inside(path):
                raise self._leads_out("path", name)
            os.makedirs(os.path.realpath(path), exist_ok=True)
            self._folders[folder] = os.path.realpath(path, strict=True)
        return self._folders[folder]

    def _is_inside(self, path: str) -> bool:
        """Without `strict`, a real path that is too long would be taken for resolved."""
        try:
            real = os.path.realpath(path, strict=True)
        except (FileNotFoundError, NotADirectoryError):
            real = os.path.realpath(path)
        except OSError:
            return False
        return f"{real}/".startswith(f"{self._target}/")

    def _leads_out(self, kind: str, name: str) -> FacejobError:
        return FacejobError(f"{self._name} has a {kind} that leads out of it: {name}.")


def _passes_data_filter(member: tarfile.TarInfo, target: str) -> bool:
    if not hasattr(tarfile, "data_filter"):  # Debian 12's Python, which an agent may run on, has none.
        return True
    with suppress(tarfile.FilterError):
        return bool(tarfile.data_filter(member, target))
    return False


def unpack_our_tar(archive: Path, target: Path) -> dict[str, str]:
    """For a tar that we wrote, and whose hash has been checked. Returns the start of each file's SHA-256.

    tarfile takes several times as long over a header as the disk does over a small file.
    """
    hashes, folders, long, at = {}, {""}, {}, 0
    with archive.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as tar:
        top = os.open(target, os.O_RDONLY)
        try:
            while (header := tar[at : at + _BLOCK])[0]:
                length, kind = int(header[124:135], 8), header[156:157]
                data = tar[at + _BLOCK : at + _BLOCK + length]
                at += _BLOCK + length + -length % _BLOCK
                if kind in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK):
                    long[kind] = data
                    continue
                name = os.fsdecode(long.pop(tarfile.GNUTYPE_LONGNAME, header[:100]).rstrip(b"\0"))
                if (folder := name.rpartition("/")[0]) not in folders:
                    os.makedirs(target / folder, exist_ok=True)
                    folders.add(folder)
                if kind == tarfile.REGTYPE:
                    made = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, int(header[100:107], 8), dir_fd=top)
                    written = os.write(made, data)
                    while written < length:
                        written += os.write(made, data[written:])
                    os.close(made)
                    hashes[name] = hashlib.sha256(data).hexdigest()[:16]
                elif kind == tarfile.SYMTYPE:
                    os.symlink(long.pop(tarfile.GNUTYPE_LONGLINK, header[157:257]).rstrip(b"\0"), name, dir_fd=top)
        finally:
            os.close(top)
    return hashes
