"""Whether a file is whole, by its own format. Nothing is unpickled."""

import math
import os
import re
import zipfile
from typing import BinaryIO, NamedTuple

from facejob.store.delta.tensors import LARGEST_HEADER, ZIP_START, is_safetensors, safetensors_ranges

ZIP, SAFETENSORS, NPY, PICKLE, SQLITE = "zip", "safetensors", "npy", "pickle", "sqlite"
SQLITE_START = b"SQLite format 3\0"
_NPY_START = b"\x93NUMPY"
_OLD_TORCH = b"\x80\x02\x8a\x0a"  # Pickles, and then raw tensors.
_MEMO = rb"(?:q.|r....)"
_AFTER_STORAGE_KEY = rb"%b(?:h.|j....|X....[a-z:0-9]+%b)(?:K.|M..|J....|\x8a.{2,9})t%bQ" % (_MEMO, _MEMO, _MEMO)


class Reading(NamedTuple):
    format: str | None = None
    whole: bool | None = None
    """None where the format can't tell."""


def read_format(path: str, size: int, earlier: str | None) -> Reading:
    """`earlier` is the format of the version before, for a file that is too short to show its own."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            reading = _by_its_head(path, descriptor, size)
        finally:
            os.close(descriptor)
    except OSError:
        return Reading()
    if reading:
        return reading
    is_stump = size < (10 if earlier == SAFETENSORS else 4)
    return Reading(earlier, False) if earlier and earlier != SQLITE and is_stump else Reading()


def _by_its_head(path: str, descriptor: int, size: int) -> Reading | None:
    head = os.pread(descriptor, 16, 0)
    if path.endswith(".distcp"):  # Many archives, end to end.
        return Reading()
    if not head.startswith((ZIP_START, _NPY_START, b"\x80", SQLITE_START)) and not is_safetensors(head):
        return None
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(len(head))
        if head.startswith(ZIP_START):
            return Reading(ZIP, _zip_is_whole(file))
        if is_safetensors(head):
            return Reading(SAFETENSORS, _safetensors_is_whole(file, head, size))
        # The length of these two proves nothing: an array may be filled through a map.
        if head.startswith(_NPY_START):
            return Reading(NPY, False if size < _npy_size(file) else None)
        if re.match(b"\x80[\2-\5]", head) and path.endswith((".pkl", ".pickle")) and head[:4] != _OLD_TORCH:
            return Reading(PICKLE, None if os.pread(descriptor, 1, size - 1) == b"." else False)
        return Reading(SQLITE, size >= _sqlite_size(file)) if head == SQLITE_START else None


def _zip_is_whole(file: BinaryIO) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            # A directory that doesn't start at the top is that of an archive inside this one.
            if min((member.header_offset for member in members), default=0):
                return _follows_another(file, members)
            return not _lacks_a_tensor(archive)
    except (zipfile.BadZipFile, ValueError, EOFError, RuntimeError):
        return False


def _follows_another(file: BinaryIO, members: list[zipfile.ZipInfo]) -> bool:
    """Two calls of `torch.save` on one file leave two whole archives."""
    start = min(member.header_offset for member in members)
    return start >= 22 and os.pread(file.fileno(), 4, start - 22) == b"PK\5\6"


def _lacks_a_tensor(archive: zipfile.ZipFile) -> bool:
    """An interrupted `torch.save` still writes its directory. Its index then names a storage that isn't there."""
    names = archive.namelist()
    if not names or not names[0].endswith("/data.pkl") or archive.getinfo(names[0]).file_size > LARGEST_HEADER:
        return False
    following = b"%d" % sum(re.search(r"/data/\d+$", name) is not None for name in names)
    key = re.escape(b"X" + len(following).to_bytes(4, "little") + following)
    with archive.open(names[0]) as index:
        index._expected_crc = None  # type: ignore[attr-defined]  # PyTorch can be told to leave checksums out.
        return re.search(key + _AFTER_STORAGE_KEY, index.read(), re.DOTALL) is not None


def _safetensors_is_whole(file: BinaryIO, head: bytes, size: int) -> bool | None:
    length = int.from_bytes(head[:8], "little")
    if size < 8 + length:
        return False
    try:
        return size >= max(found.stop for found in safetensors_ranges(file))
    except ValueError:
        return None


def _npy_size(file: BinaryIO) -> int:
    """0 if it is not an array of plain numbers."""
    header = os.pread(file.fileno(), 4096, 0)
    found = re.search(rb"'descr': '.[biufc](\d+)'.*'shape': \(([\d, ]*)\).*?\n", header)
    if not found:
        return 0
    return found.end() + int(found[1]) * math.prod(map(int, re.findall(rb"\d+", found[2])))


def _sqlite_size(file: BinaryIO) -> int:
    header = os.pread(file.fileno(), 100, 0)
    page_size, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    return (65536 if page_size == 1 else page_size) * pages if header[24:28] == header[92:96] else 0
