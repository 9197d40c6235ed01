"""A store in a folder."""

import errno
import os
import secrets
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from facejob.base.portable import READ_FLAGS, pread, sync_path
from facejob.store.protocol import BLOCK, CantCopy, Earlier, Fragment, Listed, NotFound, Source, Store
from facejob.store.retry import ServiceError, TransientError

_PARTIAL = ".partial-"
_TRANSIENT = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ENOENT}


class FolderStore(Store):
    pace = 0.25
    copies_ranges = hasattr(os, "copy_file_range")
    root: Path

    def __init__(self, root: Path | str, credentials: None = None, *, durable: bool = True) -> None:
        super().__init__(str(root))
        self.root, self._durable = Path(root), durable

    def verification(self) -> str:
        return "written, synced and read back"

    def _write(self, key: str, source: Source) -> bool:
        def fill(file: BinaryIO) -> None:
            for block in source.blocks():
                file.write(block)
                source.on_sent(len(block))

        return self._create(key, fill)

    def _build(self, key: str, source: Source, earlier: Earlier) -> bool:
        """The file system shares the blocks if it can, and a file server copies them by itself."""
        fragments = [part for fragment in earlier.fragments(source.size) for part in _in_blocks(fragment)]

        def fill(file: BinaryIO) -> None:
            for fragment, block in zip(fragments, source.blocks(f.size for f in fragments), strict=True):
                if _copied(original, file.fileno(), fragment, block):
                    source.on_copied(len(block))
                else:
                    file.seek(fragment.start)
                    file.write(block)
                    file.flush()
                    source.on_sent(len(block))

        try:
            original = os.open(self.root / earlier.key, READ_FLAGS)
        except OSError:
            raise CantCopy from None
        try:
            return self._create(key, fill)
        finally:
            os.close(original)

    def _create(self, key: str, fill: Callable[[BinaryIO], None]) -> bool:
        target = self.root / key
        partial = target.with_name(_PARTIAL + secrets.token_hex(8))
        with self._translating(key):
            new_folders = [folder for folder in target.parents if not folder.exists()]
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("xb+") as file:
                    fill(file)
                self._sync(partial)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            for path in target, *new_folders:
                self._sync(path.parent)
        return True

    def _sync(self, path: Path) -> None:
        if self._durable:
            sync_path(path)

    def _read(self, key: str, start: int, length: int | None) -> Generator[bytes, None, None]:
        with self._translating(key):
            try:
                descriptor = os.open(f"{self.root}/{key}", READ_FLAGS)
            except (FileNotFoundError, NotADirectoryError):
                raise NotFound(f"{self.url} has no {key}") from None
            try:
                size = os.fstat(descriptor).st_size
                end = size if length is None else min(size, start + length)
                for offset in range(start, end, BLOCK):
                    yield pread(descriptor, min(BLOCK, end - offset), offset)
            finally:
                os.close(descriptor)

    def list(self, prefix: str, after: str = "") -> Iterator[Listed]:
        with self._translating(prefix):
            yield from self._walk(prefix[: prefix.rfind("/") + 1], prefix, after)

    def _walk(self, folder: str, prefix: str, after: str) -> Iterator[Listed]:
        try:
            with os.scandir(self.root / folder) as found:
                entries = {folder + e.name + "/" * e.is_dir(follow_symlinks=False): e for e in found}
        except FileNotFoundError:
            return
        for key in sorted(key for key in entries if key.startswith(prefix) and key >= after[: len(key)]):
            if key.endswith("/"):
                yield from self._walk(key, prefix, after)
            elif key > after and not entries[key].name.startswith(_PARTIAL):
                with suppress(FileNotFoundError):
                    yield Listed(key, entries[key].stat().st_size)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with self._translating(key):
                (self.root / key).unlink(missing_ok=True)
            # Shallower folders may be mounted in a container.
            with suppress(OSError):
                for folder in Path(key).parents[:-3]:
                    (self.root / folder).rmdir()

    def delete_all(self, prefix: str) -> None:
        import shutil

        with self._translating(prefix), suppress(FileNotFoundError):
            shutil.rmtree(self.root / prefix)

    def abort_uploads(self, prefix: str, keys: Sequence[str] = ()) -> None:
        with self._translating(prefix):
            for partial in (self.root / prefix).glob(f"*/**/{_PARTIAL}*"):
                partial.unlink(missing_ok=True)

    @contextmanager
    def _translating(self, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = TransientError if error.errno in _TRANSIENT else ServiceError
            raise kind(f"the store {self.url} failed at {key}: {error.strerror}") from None


def _in_blocks(fragment: Fragment) -> Iterator[Fragment]:
    while fragment.size > BLOCK:
        block, fragment = fragment.split(BLOCK)
        yield block
    yield fragment


def _copied(original: int, target: int, fragment: Fragment, wanted: bytes) -> bool:
    if fragment.copied_from is None:
        return False
    with suppress(OSError):
        os.copy_file_range(original, target, fragment.size, fragment.copied_from, fragment.start)
        return pread(target, fragment.size, fragment.start) == wanted
    return False
