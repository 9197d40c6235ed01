"""What the job has written on one node's own disk, for nodes that share no folder."""

import os
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from facejob.agent.file_kinds import is_log_name, is_model_name, is_temporary_name
from facejob.agent.job.process import Writer
from facejob.agent.outputs.tree import Tree
from facejob.store.protocol import BLOCK

_SUSPECT_SECONDS = 5
_OPEN_STATE_SECONDS = 10


class Written(NamedTuple):
    stamp: str
    size: int
    modified_ns: int
    link: str | None = None
    """Where it leads, if it is a link to a folder."""
    is_open: bool = False
    is_suspect: bool = False
    """Its writer vanished, and it is not yet known whether the job has failed."""


class Listing(NamedTuple):
    changed: Mapping[str, Written]
    """Since the listing before."""
    deleted: list[str]


class NodeDisk(Protocol):
    """On this node or another. Both methods raise OSError if the node is gone."""

    def changes(self, *, final: bool, succeeded: bool) -> Listing: ...

    def read(self, name: str, offset: int, length: int) -> tuple[bytes, str]:
        """The bytes, and the file's stamp after they were read."""


class OwnDisk:
    def __init__(self, tree: Tree) -> None:
        """Make it before the job starts: what is there then is on every node already."""
        self._tree = tree
        self.writers: Callable[[], Mapping[int, Writer]] = dict
        self._paths: dict[str, str] = {}
        self._known = {name: _written(path, found) for name, path, found in tree.walk(final=True)}
        self._open: dict[str, tuple[Writer, float]] = {}
        self._suspect_since: dict[str, float] = {}

    def changes(self, *, final: bool, succeeded: bool) -> Listing:
        found_now = list(self._tree.walk(final=final))
        writers, now = {} if final else self.writers(), time.monotonic()
        present = {}
        for name, path, found in found_now:
            self._paths[name] = path
            writer, opened_at = self._open.pop(name, (None, now))
            if is_open := writers.get(found.st_ino):
                self._open[name] = is_open, opened_at
                self._suspect_since.pop(name, None)
            elif writer and not writer.is_alive() and not is_log_name(name):
                self._suspect_since[name] = now
            since = self._suspect_since.get(name)
            if since and (succeeded or (not final and now - since > _SUSPECT_SECONDS)):
                del self._suspect_since[name]
            stays_open = is_log_name(name) or (not is_model_name(name) and now - opened_at > _OPEN_STATE_SECONDS)
            present[name] = _written(path, found)._replace(
                is_open=bool(is_open) and not stays_open, is_suspect=name in self._suspect_since
            )
        changed = {name: file for name, file in present.items() if self._known.get(name) != file}
        deleted, self._known = sorted(self._known.keys() - present.keys()), present
        return Listing(changed, deleted)

    def read(self, name: str, offset: int, length: int) -> tuple[bytes, str]:
        with suppress(OSError, KeyError), open(self._paths[name], "rb", buffering=0) as file:
            return os.pread(file.fileno(), min(length, BLOCK), offset), _stamp(os.fstat(file.fileno()))
        return b"", ""


def holds_up_the_save(name: str, file: Written) -> bool:
    """A file that will get its real name later counts, since its save is under way."""
    return file.is_suspect or (file.is_open and (is_model_name(name) or is_temporary_name(name) or file.size > BLOCK))


def _written(path: str, found: os.stat_result) -> Written:
    link = None
    if stat.S_ISLNK(found.st_mode):
        link = os.path.relpath(os.path.realpath(path), os.path.dirname(path))
    return Written(_stamp(found), found.st_size, found.st_mtime_ns, link)


def _stamp(found: os.stat_result) -> str:
    return f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}"
