"""One write of one file, from when it is first seen until it is stored or given up."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

from facejob.agent.file_kinds import Kind, Place, is_set_up_name, kind_of, place_of
from facejob.agent.outputs.formats import SQLITE
from facejob.base.units import KIB
from facejob.records.manifest import FileEntry
from facejob.store.protocol import Source
from facejob.store.upload import LocalFile

SMALLEST_IN_SEGMENTS = 4 * KIB


class Verdict(Enum):
    WRITING = auto()
    CLOSED = auto()
    """A kill closes files too, so the job has yet to show that it lived on."""
    WHOLE = auto()
    SUSPECT = auto()
    """Its writer vanished."""
    TORN = auto()


@dataclass(slots=True, eq=False)
class Save:
    """Versions that enter a restore point together or not at all."""

    certain: bool = True
    number: int = field(default_factory=itertools.count(time.time_ns()).__next__)
    _merged_into: "Save | None" = None

    @property
    def root(self) -> "Save":
        save = self
        while save._merged_into:
            save = save._merged_into
        return save

    def merge_into(self, later: "Save") -> None:
        if self.root is not later.root:
            self.root._merged_into = later.root


@dataclass(slots=True, eq=False)
class Version(LocalFile):
    """`location` is where its bytes can be read: the job's own file, or our hold on it."""

    original: str
    place: Place
    kind: Kind
    began: float
    at: float
    """When it was last written, by the wall clock."""
    verdict: Verdict = Verdict.WRITING
    format: str | None = None
    growing: bool = False
    """Open or appended to. It belongs to no save, and `size` bytes of it are taken."""
    is_link: bool = False
    inherited: bool = False
    first: bool = True
    """The job has saved nothing like it before."""
    in_place: bool = False
    """It was written over the version before, so the next one will be written over it."""
    unholdable: bool = False
    replaced: bool = False
    followed_at: float | None = None
    """When the job began the next of its series."""
    deleted_at: float | None = None
    save: Save | None = None
    """Set once it is part of a finished save."""
    dropped: bool = False
    """It will never be in a restore point."""
    entry: FileEntry | None = field(default=None, repr=False)

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    @classmethod
    def of(cls, name: str, path: str, size: int, modified_ns: int, at: float) -> "Version":
        place = place_of(name)
        return cls(name, path, size, modified_ns, path, place, kind_of(name, size, place), at, at)

    @property
    def is_saved_state(self) -> bool:
        """Whether a job could go on from it."""
        return self.kind > Kind.PLAIN and not is_set_up_name(self.name)

    @property
    def is_held(self) -> bool:
        return self.location != self.original

    @property
    def may_be_packed(self) -> bool:
        return self.size < SMALLEST_IN_SEGMENTS if self.growing else super(Version, self).may_be_packed

    def matches(self, found: os.stat_result) -> bool:
        if self.dropped and (self.replaced or self.deleted_at):
            return False
        if self.format == SQLITE and self.growing and not self.is_held:
            return False
        return found.st_size >= self.size if self.growing else LocalFile.matches(self, found)

    def can_be_read(self) -> bool:
        try:
            return self.matches(os.stat(self.location))
        except OSError:
            return False

    @contextmanager
    def opened(self) -> Iterator[Source]:
        with LocalFile.opened(self) as source:
            if self.growing:  # The file has more than is wanted.
                source.location = None
            yield source
