"""From what a run's folder and Slurm say, to the state of its host."""

from typing import NamedTuple

from facejob.providers.protocol import HostState
from facejob.providers.slurm.queue import Job

_HOPELESS = ("PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "AssocMaxWallDurationPerJobLimit")


class Note(NamedTuple):
    """The last word of whoever had the folder."""

    lease_id: str
    phase: str
    """`created`, `running`, `interrupted` or `over`."""
    at: int

    @classmethod
    def parse(cls, data: bytes | None) -> "Note | None":
        match (data or b"").decode(errors="replace").split():
            case [lease_id, phase, at] if at.isdigit():
                return cls(lease_id, phase, int(at))
        return None


def live_state(note: Note, job: Job | None) -> tuple[HostState, str] | None:
    """None if no agent runs, or is going to. `job` is None while Slurm's last answer is older than the note."""
    if note.phase == "over" or (job and job.has_ended):
        return None
    if job and job.is_waiting:
        if job.reason in _HOPELESS and note.phase == "created":
            return "failed", f"Slurm would never start it ({job.reason}). Set slurm_time_limit to what you are allowed"
        reason = job.reason.strip("()") if job.reason not in ("None", "") else job.state.lower()
        return "queued", f"{'requeued' if note.phase != 'created' else 'waiting'} in Slurm: {reason}"
    if note.phase == "running":
        return "running", ""
    if note.phase == "interrupted":
        return "queued", "being requeued"
    return ("booting", "") if job else ("queued", "submitted to Slurm")
