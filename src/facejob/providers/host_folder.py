"""The folder that a run has on its host. It outlives the agent, so a new agent can finish the saving."""

from pathlib import Path

from facejob.records.outside import HOME, INPUTS, ROOT
from facejob.records.progress import Heartbeat
from facejob.records.spec import RunControl
from facejob.store.layout import NAMES

JOB_LOG = "job.log"
AGENT_LOG = "agent.log"
ENVIRONMENT_POINTER = "environment-pointer"
START = "start.json"
ENDED = "ended"
"""Why the last agent left: `sealed`, `held`, or `refused` and the reason."""
EXIT_INTERRUPTED = 143
"""Of an agent that has stored a restore point, and wants to be started again."""
CONTAINER_FOLDER = "/facejob"
CONTAINER_INPUTS = "/facejob-inputs"
CONTAINER_STORES = "/facejob-stores"


class HostFolder:
    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        self.work = self.root / "work"
        self.code = self.root / "code.tar"
        self.scratch = self.root / "scratch"
        self.inputs = self.root / "inputs"
        self.spool = self.root / "spool"
        """Copies of finished files that wait for their upload."""
        self.start = self.root / START
        """Written just before the job starts."""
        self.journal = self.root / "journal.jsonl"
        self.uploads = self.root / "uploads.txt"
        self.ending = self.root / "ending.json"
        self.ballast = self.root / "ballast"
        """Deleted when the job ends, so that there is room for records on a full disk."""
        self.job_log = self.root / JOB_LOG
        self.ended = self.root / ENDED
        self.environment_pointer = self.root / ENVIRONMENT_POINTER
        """Where a shell finds the job's environment."""
        self.outside = self.root / "outside"
        """What the job wrote outside this folder, laid out as it is stored."""
        self.home = self.outside / HOME
        self.tmp = self.outside / ROOT / "tmp"
        self.overlays = self.root / "overlays"
        self.baseline = self.root / "baseline.jsonl"
        self.lease = self.root / "lease"
        """What outlives a run, such as the watchdog's files."""
        self.kept_inputs = self.lease / "inputs"
        self.kept_caches = self.lease / "caches"
        self.restarts = self.root / "restarts.json"
        self.nodes = self.root / ".nodes"
        self.merged = self.nodes / "merged"
        """Where nodes share no folder: the outputs of them all. It is stored in place of `work`."""
        self.batch = self.root / ".batch"
        """What a batch scheduler is given, and what it says."""

    def written_into(self, input_name: str) -> Path:
        """The upper folder of a mounted input's overlay."""
        return self.outside / INPUTS / input_name

    def is_the_agents(self, name: str) -> bool:
        """The job knows this folder as `..`, and any other name in it is the job's, as is `inputs` in part."""
        own = {path.name for path in vars(self).values() if path.parent == self.root} - {self.inputs.name}
        if name.endswith(".partial"):
            own |= {f"{Path(whole).stem}.partial" for whole in own}
        is_bootstrap = name.startswith("agent-") and name.endswith((".zip", ".zip.partial"))
        return name in own or name in (AGENT_LOG, NAMES[RunControl], NAMES[Heartbeat]) or is_bootstrap
