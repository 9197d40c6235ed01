"""A store on S3 or anything that speaks its protocol."""

import secrets
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice, repeat
from typing import Any, NamedTuple

from facejob.base.parallel import in_order
from facejob.base.settings import Settings
from facejob.base.units import GIB, MIB
from facejob.records.launch import Credentials
from facejob.store.backends import s3_credentials
from facejob.store.backends.s3_client import Refused, S3Address, connect, translating
from facejob.store.backends.s3_copying import BYTES_IN_FLIGHT, Copying
from facejob.store.backends.s3_direct import Direct, Route
from facejob.store.backends.s3_multipart import CRC32, Checksum, Multipart, StoredPart
from facejob.store.delta.parts import equal_size
from facejob.store.protocol import BLOCK, Earlier, Listed, NotFound, Source, Store
from facejob.store.retry import ServiceError, TransientError

_LARGEST_COPY = 5 * GIB
_LINK_SECONDS = 7 * 86400


class S3Object(NamedTuple):
    key: str
    size: int
    etag: str


class S3Store(Store):
    copies_ranges = True

    def __init__(self, url: str, credentials: Credentials | None = None) -> None:
        super().__init__(url)
        self.address = S3Address.parse(url)
        self.session, self.client = connect(self.address, credentials)
        self.checksums = self.part_checksums = False
        """Whether this store was seen to reject a wrong checksum. If not, writes are read back."""
        self.keeps_versions = False
        self._copying = Copying(self)
        self._route: Route | None = None
        self._direct: Direct | None = None
        self.client.meta.events.register("after-call.s3", self._learn_route)

    def _learn_route(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        if not self._route and http_response.status_code < 300:
            key = context.get("s3_redirect", {}).get("params", {}).get("Key", "")
            if route := Route.of(http_response.url, key, context):
                self._route, self._direct = route, Direct(self.address, self.session, route)

    def region(self) -> str | None:
        """The bucket's own, once a request has reached it."""
        region = self._route.region if self._route else self.client.meta.region_name
        return None if region == "aws-global" else str(region)

    def request(self, operation: str, key: str | None = None, **arguments: Any) -> Any:
        """One try."""
        if key is not None:
            arguments["Key"] = self.address.prefix + key
        with translating(self.url, key):
            return getattr(self.client, operation)(Bucket=self.address.bucket, **arguments)

    def retried(self, operation: str, key: str | None = None, **arguments: Any) -> Any:
        return self.retry_budget.call(lambda: self.request(operation, key, **arguments))

    def verification(self) -> str:
        return "it enforces checksums" if self.checksums else super().verification()

    def portable_url(self) -> str:
        return s3_credentials.portable_url(self)

    def own_credentials(self) -> Credentials:
        return s3_credentials.own_credentials(self)

    def host_credentials(
        self, settings: Settings, *, writes: str | None, reads: Sequence[str], seconds: float
    ) -> Credentials:
        return s3_credentials.host_credentials(self, settings, writes=writes, reads=reads, seconds=seconds)

    def probe(self, prefix: str) -> None:
        key, data = f"{prefix}probe-{secrets.token_hex(4)}", secrets.token_bytes(64)
        with ThreadPoolExecutor(1) as pool:
            in_parts = pool.submit(self._probe_parts, f"{key}-parts", data)
            self.checksums = self._rejects(lambda **wrong: self.request("put_object", key, **wrong))
            try:
                self.put(key, data)
            except Refused:
                self.checksums = False
                self.put(key, data)
            in_parts.result()
        if self.get(key) != data:
            raise ServiceError(f"{self.url} gives back other bytes than it was sent")
        self.delete([key, f"{key}-parts"])

    def probe_briefly(self, prefix: str) -> None:
        self.put(key := f"{prefix}probe-{secrets.token_hex(4)}", secrets.token_bytes(64))
        self.delete([key])

    def _probe_parts(self, key: str, data: bytes) -> None:
        def tamper(**upload: Any) -> None:
            if not self._rejects(lambda **wrong: self.request("upload_part", key, **upload, **wrong)):
                raise Refused("it takes a part with a wrong checksum")

        try:
            self.part_checksums = True
            self.retry_budget.call(lambda: self._write_parts(key, Source.of(data), before=tamper))
        except Refused:
            self.part_checksums = False
            self.retry_budget.call(lambda: self._write_parts(key, Source.of(data)))

    def _rejects(self, send: Callable[..., Any]) -> bool:
        def attempt() -> bool:
            try:
                send(Body=b"facejob", **CRC32.headers(CRC32.of(b"something else")))
            except Refused as error:
                return error.bad_checksum
            return False

        return self.retry_budget.call(attempt)

    def _write(self, key: str, source: Source) -> bool:
        if source.size > BLOCK:
            return self._write_parts(key, source)
        data = b"".join(source.blocks())
        digest = CRC32.of(data) if self.checksums else None
        reply = self.send("put_object", key, data, **CRC32.headers(digest) if digest else {})
        self.keeps_versions |= reply.get("VersionId", "null") != "null"
        source.on_sent(len(data))
        return digest is not None and self.confirms(key, len(data), CRC32, digest)

    def send(self, operation: str, key: str, data: bytes, **arguments: Any) -> Any:
        """One try."""
        try:
            return self.request(operation, key, Body=data, **arguments)
        except Refused as error:
            if error.bad_checksum:
                raise TransientError(f"{key} was damaged on its way to {self.url}") from None
            raise

    def _write_parts(self, key: str, source: Source, before: Callable[..., None] | None = None) -> bool:
        def send(numbered: tuple[int, bytes]) -> StoredPart:
            part = upload.send(*numbered)
            source.on_sent(len(numbered[1]))
            return part

        size = equal_size(source.size)
        with Multipart(self, key, CRC32 if self.part_checksums else None) as upload:
            if before:
                before(UploadId=upload.id, PartNumber=1)
            parts = list(in_order(send, enumerate(source.blocks(repeat(size)), 1), max(2, BYTES_IN_FLIGHT // size)))
            upload.complete(parts)
        return upload.is_confirmed(parts, source.size)

    def _build(self, key: str, source: Source, earlier: Earlier) -> bool:
        return self._copying.build(key, source, earlier)

    def copy(self, original: Listed, key: str) -> None:
        source = {"Bucket": self.address.bucket, "Key": self.address.prefix + original.key}
        if original.size <= _LARGEST_COPY:
            with suppress(ServiceError):  # Then the bytes go through us.
                self.request("copy_object", key, CopySource=source)
                return
        super().copy(original, key)

    def confirms(self, key: str, size: int, checksum: Checksum, digest: bytes) -> bool:
        try:
            head = self.retried("head_object", key, ChecksumMode="ENABLED")
        except NotFound:
            return False
        return head.get("ContentLength") == size and checksum.is_in(head, digest)

    def _read(self, key: str, start: int, length: int | None) -> Generator[bytes, None, None]:
        if length and MIB <= length <= 2 * BLOCK and self._direct:
            reply = self._direct.get(
                self.address.prefix + key, {"Range": f"bytes={start}-{start + length - 1}"}, length
            )
            if reply and reply.status == 206:
                yield reply.body
                return
        yield from self._read_by_client(key, start, length)

    def find_many(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        def find(key: str) -> bytes | None:
            reply = self._direct and self._direct.get(self.address.prefix + key, {}, BLOCK)
            if reply and reply.status == 404 and b"<Code>NoSuchKey<" in reply.body:
                return None
            return reply.body if reply and reply.status == 200 else self.find(key)

        return in_order(find, keys, 16)

    def _read_by_client(self, key: str, start: int, length: int | None) -> Generator[bytes, None, None]:
        last = "" if length is None else start + length - 1
        try:
            reply = self.request("get_object", key, **({"Range": f"bytes={start}-{last}"} if start or length else {}))
        except Refused as error:
            if error.status == 416:
                return
            # To credentials that may list only a prefix, AWS says that a missing key is forbidden.
            if error.status == 403 and key not in (item.key for item in islice(self.list(key), 1)):
                raise NotFound(f"{self.url} has no {key}") from None
            raise
        with translating(self.url, key), closing(reply["Body"]) as body:
            yield from body.iter_chunks(BLOCK)

    def list(self, prefix: str, after: str = "") -> Iterator[Listed]:
        return (Listed(item.key, item.size) for item in self.objects(prefix, after))

    def objects(self, prefix: str, after: str = "") -> Iterator[S3Object]:
        root = self.address.prefix
        # Most callers want only the first few.
        page: dict[str, Any] = {"MaxKeys": 100} | ({"StartAfter": root + after} if after else {})
        while True:
            reply = (
                self._direct.list_page(Prefix=root + prefix, **page) if self._direct and "MaxKeys" not in page else None
            )
            reply = reply or self.retried("list_objects_v2", Prefix=root + prefix, **page)
            for item in reply.get("Contents", ()):
                yield S3Object(item["Key"].removeprefix(root), item["Size"], item.get("ETag", ""))
            if not reply.get("IsTruncated"):
                return
            page = {"ContinuationToken": reply["NextContinuationToken"]}

    def delete(self, keys: Iterable[str]) -> None:
        # Batch deletion needs a checksum header that stores disagree about.
        def delete_one(key: str) -> None:
            with suppress(NotFound):
                self.retried("delete_object", key)

        for _ in in_order(delete_one, keys, 16):
            pass

    def abort_uploads(self, prefix: str, keys: Sequence[str] = ()) -> None:
        root = self.address.prefix
        for wanted in prefix, *keys:
            with suppress(NotFound, Refused):
                for upload in self.retried("list_multipart_uploads", Prefix=root + wanted).get("Uploads", ()):
                    key = upload["Key"].removeprefix(root)
                    with suppress(NotFound):
                        self.retried("abort_multipart_upload", key, UploadId=upload["UploadId"])

    def link(self, key: str) -> tuple[str, dict[str, str]]:
        if not self._route:
            next(self.list(key), None)
        if self._route:  # botocore follows a redirect to the bucket's region when it asks, but not when it presigns.
            return self._route.presigned(self.session.get_credentials(), self.address.prefix + key, _LINK_SECONDS), {}
        names = {"Bucket": self.address.bucket, "Key": self.address.prefix + key}
        return self.client.generate_presigned_url("get_object", names, ExpiresIn=_LINK_SECONDS), {}
