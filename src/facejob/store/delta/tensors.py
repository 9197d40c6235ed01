"""Where the tensors of a checkpoint lie. Nothing is unpickled, and a file that makes no sense has none."""

import json
import struct
import zipfile
from typing import BinaryIO

from facejob.base.units import KIB, MIB

ZIP_START = b"PK\3\4"
LARGEST_HEADER = 100 * MIB
_MOST_TENSORS = 8192
_ZIP_HEADER = struct.Struct("<26xHH")


def is_safetensors(head: bytes) -> bool:
    return head[8:10] == b'{"' and int.from_bytes(head[:8], "little") < LARGEST_HEADER


def safetensors_ranges(file: BinaryIO) -> list[range]:
    """The header's, and then each tensor's. Raises ValueError."""
    file.seek(0)
    first = 8 + int.from_bytes(file.read(8), "little")
    try:
        tensors = json.loads(file.read(first - 8))
        offsets = [about["data_offsets"] for name, about in tensors.items() if name != "__metadata__"]
        return [range(first), *(range(first + start, first + end) for start, end in offsets)]
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(error) from None


def tensor_edges(file: BinaryIO, size: int) -> set[int]:
    """They move with the tensors when a header or a pickle grows. Small tensors are left to share a piece."""
    least, head = max(16 * KIB, size // _MOST_TENSORS), file.read(16)
    try:
        if head.startswith(ZIP_START):
            ranges = _zip_ranges(file, least)
        elif is_safetensors(head):
            header, *tensors = safetensors_ranges(file)
            ranges = [header, *(tensor for tensor in tensors if tensor.stop - tensor.start >= least)]
        else:
            return set()
    except (zipfile.BadZipFile, struct.error, ValueError, EOFError, RuntimeError, OverflowError):
        return set()
    return {edge for found in ranges for edge in (found.start, found.stop) if 0 < edge < size}


def _zip_ranges(file: BinaryIO, least: int) -> list[range]:
    ranges = []
    with zipfile.ZipFile(file) as archive:
        for number, member in enumerate(archive.infolist()):
            if member.compress_size >= least or number < 2:  # The pickle comes first, and all after it moves as one.
                file.seek(member.header_offset)
                start = member.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
                ranges.append(range(start, start + member.compress_size))
    return ranges
