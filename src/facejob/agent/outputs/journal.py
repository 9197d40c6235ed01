"""Verdicts, written down on the host for a later agent. On a full disk they are lost, but no file is."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from facejob.agent.file_kinds import Kind
from facejob.agent.outputs.spool import Spool
from facejob.agent.outputs.versions import Save, Verdict, Version
from facejob.providers.host_folder import HostFolder

_SPARE_ROWS = 10_000


class Journal:
    def __init__(self, folder: HostFolder, spool: Spool) -> None:
        self._folder, self._spool = folder, spool
        self._sending = spool.folder / "sending.jsonl"
        self._rows = 0

    def add(self, versions: Collection[Version], finished: Collection[Version]) -> None:
        """`finished` is all that still matters, for when the journal has grown long."""
        if not versions:
            return
        self._rows += len(versions)
        with suppress(OSError):
            if self._rows > 2 * len(finished) + _SPARE_ROWS:
                self._rows = len(finished)
                partial = self._folder.journal.with_suffix(".partial")
                partial.write_text(_lines({*finished, *versions}))
                partial.replace(self._folder.journal)
            else:
                with self._folder.journal.open("a") as journal:
                    journal.write(_lines(versions))

    def note_sending(self, versions: Iterable[Version]) -> None:
        """The restore point that is held, which may be older than the job's files."""
        with suppress(OSError):
            self._sending.write_text(_lines(version for version in versions if version.is_held))

    def recall(self) -> tuple[list[Version], list[Version]]:
        """The point that was being sent, and the last verdict on each name: finished first, then suspect."""
        saves: defaultdict[int, Save] = defaultdict(Save)
        known: dict[tuple[object, ...], Version] = {}
        recalled = []
        for path in self._sending, self._folder.journal:
            newest: dict[tuple[str, bool], Version] = {}
            with suppress(FileNotFoundError), path.open() as rows:
                for line in rows:
                    with suppress(ValueError):
                        version = self._version(json.loads(line), saves)
                        identity = version.name, version.size, version.modified_ns, version.verdict
                        copy, version = version.location, known.setdefault(identity, version)
                        version.location = copy
                        newest[version.name, bool(version.save)] = version
            recalled.append(sorted(newest.values(), key=lambda version: not version.save))
        for version in (*recalled[0], *recalled[1]):
            held = version.location if version.is_held else self._spool.path_for(version)
            version.location = version.original
            if os.path.exists(held):
                self._spool.adopt(version, held)
        return recalled[0], recalled[1]

    def _version(self, row: Any, saves: defaultdict[int, Save]) -> Version:
        name, size, modified_ns, save, finished, inherited, more = row
        version = Version.of(name, f"{self._folder.work}/{name}", size, modified_ns, modified_ns / 1e9)
        version.verdict, version.inherited = Verdict.WHOLE if finished else Verdict.SUSPECT, inherited
        version.save = saves[save] if finished else None
        if isinstance(more, list):
            version.kind, version.format, version.growing, version.is_link = Kind(more[0]), *more[1:4]
        elif more:  # In format 1, the name of its copy.
            version.location = f"{self._spool.folder}/{more}"
        return version


def _lines(versions: Iterable[Version]) -> str:
    """Each starts a line, in case a kill cut the one before."""
    rows = (
        [v.name, v.size, v.modified_ns, v.save and v.save.number, bool(v.save), v.inherited, _traits(v)]
        for v in versions
    )
    return "".join(f"\n{json.dumps(row)}" for row in rows)


def _traits(version: Version) -> list[object]:
    return [version.kind, version.format, version.growing, version.is_link]
