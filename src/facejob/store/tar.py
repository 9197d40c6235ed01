"""The pieces of a tar that depends only on its members' names and bytes."""

import os
import tarfile
from functools import cache

TAR_END = bytes(2 * tarfile.BLOCKSIZE)
_SIZE, _CHECKSUM = 124, 148


def tar_header(name: str, size: int, mode: int = 0o644) -> bytes:
    """tarfile takes longer over a header than we take over a small file, so a usual one is filled in from another."""
    encoded = os.fsencode(name)
    if len(encoded) > tarfile.LENGTH_NAME or size >= 8**11:
        return _by_tarfile(name, size, mode)
    blank, checksum = _blank(mode)
    digits = b"%011o" % size
    checksum += sum(encoded) + sum(digits) - sum(b"0" * 11)
    fields = encoded, blank[len(encoded) : _SIZE], digits, blank[_SIZE + 11 : _CHECKSUM], b"%06o" % checksum
    return b"".join((*fields, blank[_CHECKSUM + 6 :]))


@cache
def _blank(mode: int) -> tuple[bytes, int]:
    header = _by_tarfile("", 0, mode)
    return header, int(header[_CHECKSUM : _CHECKSUM + 6], 8)


def _by_tarfile(name: str, size: int, mode: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.mode = size, mode
    member.mtime = 946_684_800  # Zip, and so some build tools, can't hold a date before 1980.
    return member.tobuf(tarfile.GNU_FORMAT)


def tar_padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
