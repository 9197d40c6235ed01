"""The pieces of a tar that depends only on its members' names and bytes."""

import tarfile

TAR_END = bytes(2 * tarfile.BLOCKSIZE)


def tar_header(name: str, size: int, mode: int = 0o644) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.mode = size, mode
    member.mtime = 946_684_800  # Zip, and so some build tools, can't hold a date before 1980.
    return member.tobuf(tarfile.GNU_FORMAT)


def tar_padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
