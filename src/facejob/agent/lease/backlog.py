"""What a shared host has been sent and has done. It is on the disk, so that a restarted host goes on from there."""

from pathlib import Path

from facejob.records.base import Record
from facejob.records.launch import Access, Channel, Launch
from facejob.records.letter import Letter
from facejob.records.sharing import HostReport
from facejob.store.channel import proof, seal, unseal

_ON_DISK = 0
"""No box in a store has this number."""


class _State(Record):
    seen: int
    waiting: list[str] = []
    report: HostReport = HostReport()


class Backlog:
    def __init__(self, folder: Path, channel: Channel) -> None:
        self._folder, self.channel = folder, channel.model_copy()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path = folder / "state"
        self._state = _State.parse(path.read_bytes(), str(path)) if path.exists() else _State(seen=channel.seen)
        self.report, self.waiting, self.channel.seen = self._state.report, self._state.waiting, self._state.seen
        if newest := self._read("access"):
            self.channel.access = newest.channel_access

    def take(self, letter: Letter) -> None:
        known = {*self.waiting, *self.report.passed, *(turn.run_id for turn in self.report.turns)}
        for launch in letter.runs:
            if launch.spec.run_id not in known:
                self.put(launch)
                self.waiting.append(launch.spec.run_id)
        for run_id in set(letter.give_up) & set(self.waiting):
            self.pass_over(run_id)
        for run_id in self.waiting if letter.stores else ():
            if letter.run_id in (None, run_id):
                self.put(self.launch_of(run_id).model_copy(update={"stores": letter.stores}))
        if letter.channel_access:
            self._renew(letter.channel_access)
        self.save()

    def _renew(self, access: Access) -> None:
        self.channel.access = access
        self._write("access", Letter(channel_access=access))

    def pass_over(self, run_id: str) -> None:
        self.waiting.remove(run_id)
        self.report.passed[run_id] = proof(self.channel, f"passing over {run_id}")

    def put(self, launch: Launch) -> None:
        self._write(launch.spec.run_id, Letter(runs=[launch]))

    def launch_of(self, run_id: str) -> Launch:
        letter = self._read(run_id)
        assert letter
        return letter.runs[0]

    def forget(self, run_id: str) -> None:
        (self._folder / run_id).unlink(missing_ok=True)

    def save(self) -> None:
        self._state.seen = self.channel.seen
        self._replace("state", self._state.to_bytes())

    def drop_secrets(self) -> None:
        for path in self._folder.iterdir():
            if path.name != "state":
                path.unlink()

    def _write(self, name: str, letter: Letter) -> None:
        self._replace(name, seal(self.channel, _ON_DISK, letter))

    def _read(self, name: str) -> Letter | None:
        path = self._folder / name
        return unseal(self.channel, _ON_DISK, path.read_bytes()) if path.exists() else None

    def _replace(self, name: str, data: bytes) -> None:
        partial = self._folder / "partial"
        partial.write_bytes(data)
        partial.replace(self._folder / name)
