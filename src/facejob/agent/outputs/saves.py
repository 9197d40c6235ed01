"""Which versions make up a finished save. It reads no file and no clock.

A save is finished unless there is evidence against it: one of its files is not whole, its library's marker is
missing, or it lacks a file that came with the save before.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from facejob.agent.file_kinds import Kind, is_best_name, is_temporary_name
from facejob.agent.outputs.libraries import missing_marker
from facejob.agent.outputs.lockstep import Lockstep
from facejob.agent.outputs.versions import Save, Verdict, Version
from facejob.base.globs import Globs

HEALTHY_SECONDS = 60
"""After this long, a file that has not come is not coming."""
QUIET_SECONDS = 1
"""With no earlier save to go by, files that follow each other this closely are taken for one."""
_SLOW_FIRST_SAVE_SECONDS, _WORK_SECONDS = 5, 0.1
_NEIGHBOURS = 32
_LARGEST_FIRST_SAVE = 64


@dataclass(slots=True, eq=False)
class _Write:
    """A version, and its place among the others."""

    version: Version
    previous: "_Write | None" = None
    next: "_Write | None" = None
    turn: int = 1
    """Which write since `previous` it is. Those between were torn, or too quick to be seen."""
    previous_at: float = 0
    tries: int = 0
    closed: bool = False
    awaits: "dict[_Write, int]" = field(default_factory=dict)
    """Files that came with `previous`, and how many more writes of each belong to this save."""
    awaited_by: "list[_Write]" = field(default_factory=list)
    folder: "dict[str, _Write] | None" = None
    excused: bool = False


class Saves:
    def __init__(self, declared: Iterable[str] = ()) -> None:
        globs = list(declared)
        self._declared = Globs(globs) if globs else None
        self._declared_names = [glob.removeprefix("./") for glob in globs if not set(glob) & set("*?[")]
        self._pending: dict[Version, _Write] = {}
        self._by_name: dict[str, _Write] = {}
        self._by_series: dict[str, _Write] = {}
        self._folders: defaultdict[str, dict[str, _Write]] = defaultdict(dict)
        self._timeline: list[_Write] = []
        """The newest of each series, oldest first, until what follows it is finished."""
        self.lockstep = Lockstep()
        self.unfinished: dict[Version, str] = {}
        """What the last judgement held back, and why."""

    @property
    def pending(self) -> list[Version]:
        return list(self._pending)

    def adopt(self, versions: Iterable[Version]) -> None:
        """Finished ones from before this agent."""
        for version in sorted(versions, key=lambda version: version.at):
            self.begin(version)
            self._close(self._pending[version], with_companions=False)
            self._accept(self._pending[version], version.save or Save())

    def previous_of(self, version: Version) -> Version | None:
        write = self._pending.get(version)
        return write.previous.version if write and write.previous else None

    def begin(self, version: Version, *, in_no_save: bool = False) -> None:
        write = self._pending[version] = _Write(version)
        if self._declared and version.name in self._declared and not version.growing:
            version.kind = Kind.MODEL
        if version.kind == Kind.PLAIN or version.growing or in_no_save:
            return
        write.folder = self._folders[version.place.folder or version.name.rpartition("/")[0]]
        if previous := self._by_name.get(version.name) or self._by_series.get(version.place.series):
            write.previous, version.first = previous, False
            version.kind = max(version.kind, previous.version.kind)
            previous.version.followed_at = previous.version.followed_at or version.began

    def close(self, version: Version, writes: int = 1, *, alone: bool = False) -> None:
        """The job has stopped writing it. `writes` counts those of its name that were not seen, and this one."""
        write = self._pending[version]
        if write.previous and not write.closed:
            write.previous.tries += writes if write.previous.version.name == version.name else 1
            write.turn = write.previous.tries
        if version.verdict in (Verdict.CLOSED, Verdict.WHOLE) and not write.closed:
            self._close(write, with_companions=not alone)

    def replace(self, version: Version) -> None:
        """The job has begun to write its name again."""
        version.replaced = True
        if write := self._pending.get(version):
            if not write.closed or write.folder is None:
                self.withdraw(version)
            elif write.previous and write.previous.version.replaced and write.previous.version in self._pending:
                self.withdraw(write.previous.version)

    def stop_following(self, version: Version) -> None:
        """Its file has turned out to be one that grows, so no save waits for it."""
        version.replaced = True
        if version in self._pending:
            self.withdraw(version)
        if write := self._by_name.pop(version.name, None):
            self._leave_timeline(write)
            if write.folder is not None:
                write.folder.pop(version.name, None)
            for other in write.awaited_by:
                other.awaits.pop(write, None)

    def delete(self, version: Version, at: float, *, moved: bool) -> None:
        version.deleted_at = at
        named = self._by_name.pop(version.name, None)
        if write := self._pending.get(version):
            is_alone = version.first and version.place.series == version.name
            if moved or is_alone or not write.closed or write.folder is None:
                self.withdraw(version)
        if named and named.folder is not None:
            named.version.deleted_at = at
            home = version.place.folder or version.name.rpartition("/")[0]
            # A step's folder is the measure of the next one, even if it is deleted first.
            if not version.place.is_step:
                named.folder.pop(version.name, None)
            if all(member.version.deleted_at for member in named.folder.values()):
                self._folders.pop(home, None)

    def withdraw(self, version: Version) -> None:
        write, version.dropped = self._pending.pop(version), True
        if write.closed and not write.next and not version.replaced:
            self._leave_timeline(write)
            if write.folder is not None and write.folder.get(version.name) is write:
                del write.folder[version.name]
            if write.previous and write.previous.next is write:
                write.previous.next = None
                self._by_series[version.place.series] = write.previous
            elif self._by_series.get(version.place.series) is write:
                del self._by_series[version.place.series]
        write.previous, write.awaits = None, {}

    def _close(self, write: _Write, *, with_companions: bool) -> None:
        version, write.closed = write.version, True
        if write.folder is None:
            return
        if write.previous and write.previous.next and version.name not in self._by_name:
            write.previous = self._by_series.get(version.place.series, write.previous)  # Another came between.
        if previous := write.previous:
            if with_companions:
                self._find_companions(write, previous)
            previous.next, previous.tries, write.previous_at = write, 0, previous.version.at
            for other in previous.awaited_by:
                if other.awaits.get(previous, 0) > write.turn:
                    _await(other, previous, other.awaits.pop(previous))
        self._by_name[version.name] = self._by_series[version.place.series] = write.folder[version.name] = write
        if not is_temporary_name(version.name):
            bisect.insort(self._timeline, write, key=_time)

    def _find_companions(self, write: _Write, previous: _Write) -> None:
        version, before = write.version, previous.version
        # Whoever waits for this file is of its save, and so shows what the save before had, and where that ended.
        members = [other for other in previous.awaited_by if previous in other.awaits and other.previous]
        companions = [other.previous for other in members if other.previous]
        began = min([version.began, *(other.version.began for other in members)])
        reach = min(HEALTHY_SECONDS, (began - before.at) / 2)
        middle = bisect.bisect_left(self._timeline, before.at, key=_time)
        for other in self._timeline[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]:
            near = other.version
            is_next_shard = near.place.series == version.place.series and version.name != before.name
            if near.at >= began or other.previous_at > before.at or is_next_shard:
                continue  # It is of this save, or is written more often.
            if near.at < before.at:
                is_close = before.began - near.at <= reach
            else:
                since = began - near.at
                # A first save is often slow, and the job has done some work since.
                slack = _SLOW_FIRST_SAVE_SECONDS if before.first and near.first and since > _WORK_SECONDS else 0
                is_close = near.began - before.at <= min(HEALTHY_SECONDS, max(4 * since, slack))
            if is_close or (near.save is before.save if near.save else other.previous in previous.awaits):
                companions.append(other)
        if before.place.is_step and previous.folder is not write.folder and not write.folder:
            companions += (previous.folder or {}).values()
        if not is_best_name(version.name):
            companions = [other for other in companions if not is_best_name(other.version.name)]
        if self._is_declared(version):
            companions += (o for o in self._timeline if self._is_declared(o.version) and o.version.at < began)
        for other in companions:
            if other is not previous:
                _await(write, other, write.turn)
        for other, turn in previous.awaits.items():
            if other.tries and not other.next:  # It was torn in the last save, which so shows less than a save has.
                _await(write, other, turn + write.turn)

    def _is_declared(self, version: Version) -> bool:
        return self._declared is not None and version.name in self._declared

    def judge(self, alive_at: float, *, ended: bool = False) -> list[Version]:
        """The versions that are now part of a finished save, oldest first.

        The job was alive at `alive_at`, which is 0 for an agent that didn't see it run.
        """
        for version in {v for v, _, mate in self.lockstep.partners(self._pending) if v.replaced and not mate}:
            self.withdraw(version)
        writes = list(self._pending.values())
        attempted = {write.previous for write in writes if not write.closed}
        for write in writes:
            self._excuse_lacks(write, writes, attempted, alive_at)
        reasons: dict[_Write, str] = {}
        needed_by: defaultdict[_Write, list[_Write]] = defaultdict(list)
        for write, other in (*self._bound_in_folders(writes), *self._bound_as_first_save(writes)):
            needed_by[other].append(write)
        for version, name, mate in self.lockstep.partners(self._pending):
            write = self._pending[version]
            write.awaits = {other: turn for other, turn in write.awaits.items() if other.version.name != name}
            if mate in self._pending:
                needed_by[self._pending[mate]].append(write)
            elif not mate and alive_at - version.at < HEALTHY_SECONDS:
                reasons[write] = f"{name} has not been saved again"
        markers: dict[str, str | None] = {}
        for write in writes:
            if reason := self._evidence(write, alive_at, markers, ended=ended):
                reasons[write] = reason
            for other, turn in write.awaits.items():
                partner = _partner(write, other, turn)
                # With no word of what came between, a file that has overtaken another may be a save ahead of it.
                is_ahead = partner and write.previous_at < other.version.at and write.version.at > partner.version.at
                if not partner or partner.version.dropped or (is_ahead and not alive_at):
                    reasons.setdefault(write, f"{other.version.name} has not been saved again")
                elif partner.version in self._pending:
                    needed_by[partner].append(write)
        held_back = list(reasons)
        while held_back:
            cause = held_back.pop()
            for write in needed_by.get(cause, ()):
                if write not in reasons:
                    reasons[write] = reasons[cause]
                    held_back.append(write)
        self.unfinished = {write.version: reason for write, reason in reasons.items()}
        return self._finish([write for write in writes if write not in reasons], needed_by)

    def finish_all(self) -> list[Version]:
        """The job exited 0, so only a file's own verdict counts against it."""
        self.unfinished = {v: _own_fault(v) for v in self._pending if v.verdict != Verdict.WHOLE}
        return self._finish([write for v, write in self._pending.items() if v not in self.unfinished], {})

    def _finish(self, writes: list[_Write], needed_by: dict[_Write, list[_Write]]) -> list[Version]:
        saves = {write: Save() for write in writes}
        for write in writes:
            for other in needed_by.get(write, ()):
                if other in saves:
                    saves[other].merge_into(saves[write])
        for write in writes:
            saves[write].root.certain &= not write.excused
        for write in writes:
            self._accept(write, saves[write].root)
        # What the job wrote over or deleted while it was unfinished has no use once a later save is finished.
        for version, write in list(self._pending.items()):
            if (version.replaced or version.deleted_at) and _is_outdone(write):
                self.withdraw(version)
        return [write.version for write in writes]

    def _accept(self, write: _Write, save: Save) -> None:
        del self._pending[write.version]
        write.version.save = save
        earlier = write.previous
        while earlier:
            self._leave_timeline(earlier)
            earlier = earlier.previous
        write.previous, write.awaits = None, {}

    def _leave_timeline(self, write: _Write) -> None:
        end = bisect.bisect_right(self._timeline, _time(write), key=_time)
        for index in range(bisect.bisect_left(self._timeline, _time(write), key=_time), end):
            if self._timeline[index] is write:
                del self._timeline[index]
                return

    def _excuse_lacks(self, write: _Write, writes: list[_Write], attempted: set[_Write | None], now: float) -> None:
        """`best.pt` isn't rewritten every time, so a lack stops counting once the job has moved on."""
        version = write.version
        for other, turn in list(write.awaits.items()):
            newest, owed = _newest(other, turn)
            if owed <= 0 or newest in attempted:
                continue
            gone = [v.deleted_at for v in (other.version, write.previous and write.previous.version) if v]
            old_one_went = other.version.place.series != other.version.name and all(
                at and version.at < at <= now - QUIET_SECONDS for at in gone
            )
            if old_one_went and write.folder:  # Rotation comes after the save's last write.
                old_one_went = all(
                    member.version.at < (other.version.deleted_at or 0) for member in write.folder.values()
                )
            if self._has_moved_on(write, now) or old_one_went:
                for sharing in other.awaited_by if len(writes) > _NEIGHBOURS else writes:
                    if sharing.awaits.get(other, turn + 1) <= turn and sharing.version.kind <= version.kind:
                        del sharing.awaits[other]
                        sharing.excused = True
                write.awaits.pop(other, None)
                write.excused = True

    def _has_moved_on(self, write: _Write, now: float) -> bool:
        version = write.version
        last_write = version.at
        if version.place.is_step and write.folder:
            last_write = max(member.version.at for member in write.folder.values())
        waited = now - last_write >= HEALTHY_SECONDS and not self._is_declared(version)
        return waited or version.followed_at is not None

    def _evidence(self, write: _Write, now: float, markers: dict[str, str | None], *, ended: bool) -> str | None:
        version = write.version
        if version.verdict != Verdict.WHOLE:
            return _own_fault(version)
        if write.folder is None:
            return None
        if is_temporary_name(version.name) and now - version.at < HEALTHY_SECONDS:
            return f"{version.name} has a temporary name"
        if version.first and not version.followed_at:
            if not ended and now - version.at < QUIET_SECONDS:
                return f"more may follow {version.name}"
            if self._is_declared(version):
                for name in self._declared_names:
                    if not any(known == name or known.startswith(f"{name}/") for known in self._by_name):
                        return f"{name} has not been saved"
        if version.replaced or not (version.place.is_step or version.kind == Kind.MODEL):
            return None
        home = version.place.folder or version.name.rpartition("/")[0]
        if home not in markers:
            markers[home] = self._missing_marker(home, write, now)
        return markers[home]

    def _missing_marker(self, home: str, write: _Write, now: float) -> str | None:
        members = [member.version for member in (write.folder or {}).values()]
        if all(member.deleted_at for member in members):  # It is judged as it was.
            present = members
        else:
            present = [member for member in members if not member.deleted_at or not member.name.endswith(".txt")]
        missing = missing_marker(home, {v.name.removeprefix(f"{home}/"): v.at for v in present})
        # If the save before had no marker either, these files are not that library's.
        if missing and (missing.surely or (write.version.first and not self._has_moved_on(write, now))):
            return f"{home or 'the save'} lacks {missing.marker}"
        return None

    def _bound_in_folders(self, writes: list[_Write]) -> Iterator[tuple[_Write, _Write]]:
        """Pairs of which the first needs the second. A new numbered folder is one save."""
        folders: defaultdict[str, list[_Write]] = defaultdict(list)
        for write in writes:
            version = write.version
            if version.place.folder and not (write.previous and write.previous.version.name == version.name):
                folders[version.place.folder].append(write)
        for home, members in folders.items():
            state = [write for write in members if write.folder is not None]
            yield from pairwise([*state, *state[:1]])
            if state and not any(known.version.save for known in self._folders.get(home, {}).values()):
                yield from ((write, state[0]) for write in members if write.folder is None)

    def _bound_as_first_save(self, writes: list[_Write]) -> Iterator[tuple[_Write, _Write]]:
        firsts = [w for w in writes if w.version.first and w.folder is not None]
        firsts = sorted((w for w in firsts if not is_temporary_name(w.version.name)), key=lambda w: w.version.began)
        for number, pair in enumerate(pairwise(firsts), 1):
            if number % _LARGEST_FIRST_SAVE and pair[1].version.began - pair[0].version.at <= QUIET_SECONDS:
                for write, other in pair, pair[::-1]:
                    failed = other.version.verdict in (Verdict.SUSPECT, Verdict.TORN)
                    if not is_best_name(other.version.name) and not (failed and other.version.kind < Kind.MODEL):
                        yield write, other


def _time(write: _Write) -> float:
    return write.version.at


def _newest(write: _Write, turn: int) -> tuple[_Write, int]:
    """The write that many turns later, or else the last there is, and how many turns it is short."""
    while turn > 0 and write.next:
        write = write.next
        turn -= write.turn
    return write, turn


def _await(write: _Write, companion: _Write, turn: int) -> None:
    newest, owed = _newest(companion, turn)
    if owed > 0:
        companion, turn = newest, owed
    write.awaits[companion] = turn
    companion.awaited_by = [*(other for other in companion.awaited_by[-_NEIGHBOURS:] if other.awaits), write]


def _partner(write: _Write, companion: _Write, turn: int) -> _Write | None:
    partner, owed = _newest(companion, turn)
    version = write.version
    too_late = version.replaced and partner.version.began > (version.followed_at or 0)
    return None if owed > 0 or too_late else partner


def _is_outdone(write: _Write) -> bool:
    later = write.next
    while later and not later.version.save:
        later = later.next
    return later is not None


def _own_fault(version: Version) -> str:
    faults = {Verdict.TORN: "was cut off", Verdict.SUSPECT: "was open when its writer vanished"}
    return f"{version.name} {faults.get(version.verdict, 'is still being written')}"
