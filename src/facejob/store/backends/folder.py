"""A store in a folder."""

import errno
import os
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from facejob.store.protocol import BLOCK, Listed, NotFound, Source, Store
from facejob.store.retry import ServiceError, TransientError

_PARTIAL = ".partial-"
_TRANSIENT = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ENOENT}


class FolderStore(Store):
    pace = 0.25
    root: Path

    def __init__(self, root: Path | str, credentials: None = None, *, durable: bool = True) -> None:
        super().__init__(str(root))
        self.root, self._durable = Path(root), durable

    def verification(self) -> str:
        return "written, synced and read back"

    def _write(self, key: str, source: Source) -> bool:
        target = self.root / key
        partial = target.with_name(_PARTIAL + secrets.token_hex(8))
        with self._translating(key):
            new_folders = [folder for folder in target.parents if not folder.exists()]
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("xb") as file:
                    for block in source.blocks():
                        file.write(block)
                        source.on_sent(len(block))
                self._sync(partial)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            for path in target, *new_folders:
                self._sync(path.parent)
        return True

    def _sync(self, path: Path) -> None:
        if self._durable:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _read(self, key: str, start: int, length: int | None) -> Generator[bytes, None, None]:
        with self._translating(key):
            try:
                descriptor = os.open(f"{self.root}/{key}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except (FileNotFoundError, NotADirectoryError):
                raise NotFound(f"{self.url} has no {key}") from None
            try:
                size = os.fstat(descriptor).st_size
                end = size if length is None else min(size, start + length)
                for offset in range(start, end, BLOCK):
                    yield os.pread(descriptor, min(BLOCK, end - offset), offset)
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
