"""One upload in parts, and the checksums by which a store can show that it has the right bytes."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError, TransientError

if TYPE_CHECKING:
    from facejob.store.backends.s3 import S3Store


def _base64(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


@dataclass(frozen=True)
class Checksum:
    of: Callable[[bytes], bytes]
    sent_as: str
    reported_as: str
    spelled: Callable[[bytes], str]
    of_upload: dict[str, str] = field(default_factory=dict)

    def headers(self, digest: bytes) -> dict[str, str]:
        return {self.sent_as: _base64(digest)}

    def is_in(self, reply: dict[str, Any], digest: bytes) -> bool:
        return bool(reply.get(self.reported_as, "").strip('"').partition("-")[0] == self.spelled(digest))


CRC32 = Checksum(
    lambda data: zlib.crc32(data).to_bytes(4), "ChecksumCRC32", "ChecksumCRC32", _base64, {"ChecksumAlgorithm": "CRC32"}
)
MD5 = Checksum(lambda data: hashlib.md5(data, usedforsecurity=False).digest(), "ContentMD5", "ETag", bytes.hex)


class StoredPart(NamedTuple):
    etag: str
    digest: bytes = b""
    """Of our own bytes."""


class Multipart:
    """It is aborted unless it was completed."""

    def __init__(self, store: "S3Store", key: str, checksum: Checksum | None) -> None:
        self._store, self.key, self._checksum = store, key, checksum
        self.id = store.request("create_multipart_upload", key, **checksum.of_upload if checksum else {})["UploadId"]
        self._is_complete = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_complete:
            with suppress(ServiceError):
                self._store.request("abort_multipart_upload", self.key, UploadId=self.id)

    def send(self, number: int, data: bytes) -> StoredPart:
        store, digest = self._store, self._checksum.of(data) if self._checksum else b""
        arguments = {"UploadId": self.id, "PartNumber": number} | (
            self._checksum.headers(digest) if self._checksum else {}
        )
        reply = store.retry_budget.call(lambda: store.send("upload_part", self.key, data, **arguments))
        if "ETag" not in reply:
            raise TransientError(f"{store.url} did not acknowledge a part of {self.key}")
        return StoredPart(reply["ETag"], digest)

    def copy(self, number: int, original: str, start: int, size: int, wanted: bytes = b"") -> StoredPart | None:
        """One try. None unless the store reports the checksum of `wanted`."""
        address, digest = self._store.address, self._checksum.of(wanted) if self._checksum else b""
        result = self._store.request(
            "upload_part_copy",
            self.key,
            UploadId=self.id,
            PartNumber=number,
            CopySource={"Bucket": address.bucket, "Key": address.prefix + original},
            CopySourceRange=f"bytes={start}-{start + size - 1}",
        ).get("CopyPartResult", {})
        is_right = "ETag" in result and (not self._checksum or self._checksum.is_in(result, digest))
        return StoredPart(result["ETag"], digest) if is_right else None

    def complete(self, parts: Sequence[StoredPart], *, retried: bool = True) -> None:
        named = [
            {"PartNumber": number, "ETag": part.etag} | (CRC32.headers(part.digest) if self._checksum is CRC32 else {})
            for number, part in enumerate(parts, 1)
        ]
        request = self._store.retried if retried else self._store.request
        # If the reply is lost, the next try finds no upload. The caller's check settles what happened.
        with suppress(NotFound):
            request("complete_multipart_upload", self.key, UploadId=self.id, MultipartUpload={"Parts": named})
        self._is_complete = True

    def is_confirmed(self, parts: Sequence[StoredPart], size: int) -> bool:
        if not (checksum := self._checksum):
            return False
        return self._store.confirms(self.key, size, checksum, checksum.of(b"".join(part.digest for part in parts)))
