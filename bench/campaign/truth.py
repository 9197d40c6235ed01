"""What the job really did, from its journal."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@dataclass
class Save:
    step: int
    paths: list[str]
    """In the order of writing, and of deleting."""
    folder: str
    known_library: bool
    began: float
    digests: dict[str, str] = field(default_factory=dict)
    appeared: dict[str, float] = field(default_factory=dict)
    last_write: dict[str, float] = field(default_factory=dict)


class Truth:
    def __init__(self, journal):
        self.starts, self.finished, self.pid, self.last_seen = 0, False, None, 0
        self.saves, self.pointer, self.pointed = [], None, {}
        self.whole = defaultdict(list)  # Each path's digests, as far as it ever got to be written.
        self.closed, self.closed_at = {}, {}  # What is certainly on the disk now.
        self.deleting, self.deleted_at = set(), {}
        self.growing, self.grown = defaultdict(bytearray), {}  # The most that a file may hold, and its least size.
        for line in journal.read_text().split("\n")[:-1] if journal.exists() else []:
            self._take(**json.loads(line))

    def _take(self, event, at, path=None, **facts):
        self.last_seen = at
        save = self.saves[-1] if self.saves and path in self.saves[-1].paths else Save(0, [], "", False, at)
        match event:
            case "started":
                self.starts, self.pid = self.starts + 1, self.pid or facts["pid"]
            case "finished":
                self.finished = True
            case "saving":
                self.saves.append(Save(**facts, began=at))
            case "pointing":
                self.pointer, self._pointing_at = path, facts["step"]
            case "opening":
                self.whole[path].append(facts["digest"])
                save.digests[path] = facts["digest"]
                self.closed.pop(path, None)  # From here on, the job itself may have overwritten it.
                if path == self.pointer:
                    self.pointed[facts["digest"]] = self._pointing_at
            case "appeared":
                save.appeared[path] = at
            case "closed":
                self.closed[path], self.closed_at[path] = self.whole[path][-1], at
                save.last_write[path] = facts["last_write"]
            case "deleting":
                self.deleting.add(path)
                del self.closed[path]
            case "deleted":
                self.deleted_at[path] = at
            case "appending":
                self.growing[path] += facts["text"].encode() * facts["times"]
            case "appended":
                self.grown[path] = len(self.growing[path])

    def timeline(self):
        """When each file of a save was begun and last written, in seconds from the first."""
        spans = [(p, s.appeared.get(p), s.last_write.get(p)) for s in self.saves for p in s.paths if p in s.digests]
        began = self.saves[0].began if self.saves else self.last_seen
        words = (f"{path} {'-'.join(f'{at - began:.2f}' for at in times if at)}" for path, *times in spans)
        return ", ".join([*words, f"last seen {self.last_seen - began:.2f}"])

    def is_torn(self, path, size, digest):
        """A path that the journal never names, such as a temporary one, is not judged."""
        if path in self.growing:
            return sha256(memoryview(self.growing[path])[:size]) != digest
        return path in self.whole and digest not in self.whole[path]
