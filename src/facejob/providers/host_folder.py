"""The folder that a run has on its host. It outlives the agent, so a new agent can finish the saving."""

from pathlib import Path

JOB_LOG = "job.log"
AGENT_LOG = "agent.log"
ENDED = "ended"
"""Why the last agent left: `sealed`, `held`, or `refused` and the reason."""
CONTAINER_FOLDER = "/facejob"


class HostFolder:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        self.work = self.root / "work"
        self.scratch = self.root / "scratch"
        self.inputs = self.root / "inputs"
        self.spool = self.root / "spool"
        """Copies of finished files that wait for their upload."""
        self.start = self.root / "start.json"
        """Written just before the job starts."""
        self.journal = self.root / "journal.jsonl"
        self.uploads = self.root / "uploads.txt"
        self.ending = self.root / "ending.json"
        self.ballast = self.root / "ballast"
        """Deleted when the job ends, so that there is room for records on a full disk."""
        self.job_log = self.root / JOB_LOG
        self.ended = self.root / ENDED
