"""Whether restarting an interrupted job on this host's folder still gets it anywhere."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from facejob.agent.file_kinds import Kind, is_model_name, is_set_up_name, kind_of, place_of
from facejob.providers.host_folder import HostFolder
from facejob.records.manifest import FileEntry, tree_digest
from facejob.records.progress import Ending, Heartbeat
from facejob.store.layout import NAMES

MOST_STALLS = 2


@dataclass
class Restarts:
    judged: int = -1
    """The last try that was counted. The first try is 0."""
    stalls: int = 0
    """Restarts in a row that made no progress."""
    started_over: bool = False
    """The present try has not read the checkpoint that it was given."""
    states: list[str] = field(default_factory=list)
    most_files: int = 0

    @classmethod
    def of(cls, folder: HostFolder) -> "Restarts":
        with suppress(OSError, ValueError):
            return cls(**json.loads(folder.restarts.read_text()))
        return cls()

    def save(self, folder: HostFolder) -> None:
        with suppress(OSError):
            folder.restarts.write_text(json.dumps(vars(self)))

    def judge(self, number: int, point: Iterable[FileEntry]) -> None:
        """A try made progress if it went on from its checkpoint, and saved a state that no try had before."""
        if number == self.judged:
            return
        files = list(point)
        saved = [(entry.name, entry.sha256) for entry in files if _is_saved_state(entry)]
        state = tree_digest(saved)[:16]
        went_on = bool(saved) and state not in self.states and not self.started_over
        # A job that works through a list skips what is there, and need not read it.
        added_results = len(files) > self.most_files and not any(is_model_name(name) for name, _ in saved)
        self.stalls = 0 if number == 0 or went_on or added_results else self.stalls + 1
        self.judged, self.started_over = number, False
        self.states, self.most_files = [*self.states, state], max(self.most_files, len(files))


def _is_saved_state(entry: FileEntry) -> bool:
    return kind_of(entry.name, entry.size, place_of(entry.name)) > Kind.PLAIN and not is_set_up_name(entry.name)


def note_started_over(folder: HostFolder) -> None:
    restarts = Restarts.of(folder)
    restarts.started_over = True
    restarts.save(folder)


def is_worth_restarting(folder: HostFolder, stored: Iterable[FileEntry] | None) -> bool:
    """After an interruption. `stored` is None if it came before the job had started."""
    restarts = Restarts.of(folder)
    if stored is None:
        restarts.stalls += 1
    else:
        restarts.judge(json.loads(folder.start.read_text())["restarts"], (e for e in stored if e.is_current))
    restarts.save(folder)
    return restarts.stalls < MOST_STALLS + (stored is None)


def given_up(ending: Ending) -> Ending:
    reason = (
        f"{ending.reason}, and two restarts in a row made no progress. The job must save a checkpoint before it is "
        "stopped, and go on from it. If it has to be told to, use --resume-args"
    )
    return ending.model_copy(update={"reason": reason, "interrupted": False})


def seconds_since_last_agent(folder: HostFolder) -> float:
    """Time in a queue between two tries doesn't count against the timeout. Ask before the first heartbeat."""
    with suppress(OSError):
        return max(0, time.time() - (folder.root / NAMES[Heartbeat]).stat().st_mtime)
    return 0
