"""Building an object from ranges of an earlier one. What a store can do is learnt by trying."""

from contextlib import suppress
from typing import TYPE_CHECKING

from facejob.base.parallel import in_order
from facejob.base.units import KIB, MIB
from facejob.store.backends.s3_client import Refused
from facejob.store.backends.s3_multipart import CRC32, MD5, Checksum, Multipart, StoredPart
from facejob.store.delta.parts import SMALLEST_PART, Part, Shape, copied_size, parts_of, size_of
from facejob.store.protocol import CantCopy, Earlier, NotFound, Source, is_worthwhile
from facejob.store.retry import ServiceError

if TYPE_CHECKING:
    from facejob.store.backends.s3 import S3Store

BYTES_IN_FLIGHT = 96 * MIB
_MOST_FAILURES = 8


class Copying:
    def __init__(self, store: "S3Store") -> None:
        self._store = store
        self._checksum: Checksum | None = None
        self._is_probed, self._shape = False, Shape.JOINED

    def build(self, key: str, source: Source, earlier: Earlier) -> bool:
        store = self._store
        if store.keeps_versions and self._shape is Shape.JOINED:
            self._shape = Shape.UNEVEN  # It would keep each step of a join, and bill for it.
        shape, parts = self._shape, parts_of(earlier, source.size, self._shape)
        if not is_worthwhile(sum(map(copied_size, parts)), source.size):
            raise CantCopy
        if not self._is_probed:
            self._checksum, self._is_probed = self._probe(key, source, earlier), True
        try:
            with Multipart(store, key, self._checksum) as upload:
                stored = _Build(store, upload, source, earlier).store(parts)
                upload.complete(stored)
        except Refused as error:
            if not error.is_unsupported:
                raise CantCopy from None
            if shape is Shape.EQUAL:
                store.copies_ranges = False
                raise CantCopy from None
            self._shape = Shape.EQUAL  # As R2 wants them.
            return self.build(key, source, earlier)
        return store.part_checksums and upload.is_confirmed(stored, source.size)

    def _probe(self, key: str, source: Source, earlier: Earlier) -> Checksum | None:
        """AWS reports a copied part's CRC-32, and MinIO only its MD5. With neither, the object is read back."""
        store, sample = self._store, max(earlier.shared, key=lambda fragment: fragment.size)
        wanted = source.read(sample.start, min(sample.size, KIB))
        refused = False
        for checksum in [CRC32, MD5] if store.part_checksums else [None]:
            try:
                with Multipart(store, key, checksum) as upload:
                    if upload.copy(1, earlier.key, sample.copied_from or 0, len(wanted), wanted):
                        return checksum
                refused = False
            except Refused as error:
                if not error.is_unsupported:
                    raise CantCopy from None
                refused = True
            except NotFound:
                raise CantCopy from None
        if refused:
            store.copies_ranges = False
            raise CantCopy
        return None


class _Build:
    def __init__(self, store: "S3Store", upload: Multipart, source: Source, earlier: Earlier) -> None:
        self._store, self._upload, self._source, self._earlier = store, upload, source, earlier
        self._failures = 0

    def store(self, parts: list[Part]) -> list[StoredPart]:
        sizes = [size_of(part) for part in parts]
        work = zip(range(1, len(parts) + 1), parts, self._source.blocks(sizes), strict=True)
        workers = max(2, BYTES_IN_FLIGHT * len(parts) // self._source.size)
        return list(in_order(lambda item: self._store_part(*item), work, workers))

    def _store_part(self, number: int, part: Part, data: bytes) -> StoredPart:
        """A part that can't be copied, or comes out wrong, is sent. So damage to the earlier object stops there."""
        for _ in range(2 if copied_size(part) else 0):
            if self._failures < _MOST_FAILURES:
                with suppress(ServiceError):
                    if stored := self._copy(number, part, data):
                        self._source.on_copied(copied_size(part))
                        self._source.on_sent(len(data) - copied_size(part))
                        return stored
                    break
                self._failures += 1
        stored = self._upload.send(number, data)
        self._source.on_sent(len(data))
        return stored

    def _copy(self, number: int, part: Part, data: bytes) -> StoredPart | None:
        if len(part) == 1:
            return self._upload.copy(number, self._earlier.key, part[0].copied_from or 0, len(data), data)
        scratch = f"{self._upload.key}.{number}"
        self._earlier.on_multipart(scratch)
        try:
            end = self._join(scratch, part, data)
            return self._upload.copy(number, scratch, end - len(data), len(data), data) if end else None
        finally:
            self._store.delete([scratch])

    def _join(self, scratch: str, part: Part, data: bytes) -> int | None:
        """Make an object that ends with the part, and return its size. Only the copy out of it needs a check.

        An upload's last part may be small. So each step takes 5 MiB or more that end with what is joined so far, and
        adds one fragment.
        """
        first, earlier = part[0], self._earlier.key
        key, end, rest = earlier, SMALLEST_PART, part
        if first.copied_from is not None and first.copied_from + first.size >= SMALLEST_PART:
            end, rest = first.copied_from + first.size, part[1:]
        for fragment in rest:
            joined = fragment.start - first.start
            lead = max(SMALLEST_PART, joined)
            with Multipart(self._store, scratch, None) as step:
                before = step.copy(1, key, end - lead, lead)
                if fragment.copied_from is None:
                    added: StoredPart | None = step.send(2, data[joined : joined + fragment.size])
                else:
                    added = step.copy(2, earlier, fragment.copied_from, fragment.size)
                if not before or not added:
                    return None
                step.complete([before, added], retried=False)
            key, end = scratch, lead + fragment.size
        return end
