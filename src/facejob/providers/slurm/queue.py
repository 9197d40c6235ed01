"""Submitting to Slurm, and asking it gently. One `squeue` serves all runs, and `sacct` is never needed."""

import re
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.slurm.login import LoginNode
from facejob.store.retry import TransientError

_ENDED = "COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY DEADLINE BOOT_FAIL NODE_FAIL PREEMPTED"
_WAITING = "PENDING CONFIGURING REQUEUED REQUEUE_HOLD REQUEUE_FED RESV_DEL_HOLD SPECIAL_EXIT SUSPENDED"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 3, 60
_ASK = 'date +%s; squeue --noheader --all --array --states all --user "$(id -un)" --format "%i|%T|%r|%j"'
# sbatch hands its whole environment to the job, and Slurm keeps a copy of it.
_PASSED_ON = (
    "PATH HOME USER LOGNAME SHELL LANG LC_ALL TZ LD_LIBRARY_PATH MODULEPATH KRB5CCNAME SSL_CERT_FILE SCRATCH WORK "
    "HF_HOME HF_HUB_CACHE HF_DATASETS_CACHE TORCH_HOME XDG_CACHE_HOME SLURM_CONF SBATCH_RESERVATION "
    "APPTAINER_BIND APPTAINER_BINDPATH SINGULARITY_BIND SINGULARITY_BINDPATH"
)
_SBATCH = """
kept=$1; shift
clean_sbatch() {
    set -- sbatch --parsable --export=ALL --chdir=/ "$@"
    for variable in $kept; do
        value=$(printenv "$variable") && set -- "$variable=$value" "$@"
    done
    env -i "$@"
}
"""
_SUBMIT = """
hosts=$1 name=$2 array=$3 after=$4; shift 4
said=$(clean_sbatch "--job-name=$name" ${array:+"--array=$array"} ${after:+"--dependency=afterany:$after"} \\
    "$hosts/$1/.batch/script.sh" "$@" 2>&1)
id=$(printf '%s\\n' "$said" | sed -n 's/^\\([0-9][0-9]*\\)\\(;.*\\)\\{0,1\\}$/\\1/p' | tail -n 1)
[ -n "$id" ] || { printf 'rejected:%s\\n' "$said"; exit; }
index=0 now=$(date +%s)
for run; do
    echo "$id${array:+_$index} $now" >"$hosts/$run/.batch/job"
    index=$((index + 1))
done
echo "submitted:$id"
"""


class Job(NamedTuple):
    state: str
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        """A state that we don't know is live."""
        return self.state in (*_ENDED.split(), FORGOTTEN.state)

    @property
    def is_waiting(self) -> bool:
        return self.state in _WAITING.split()


FORGOTTEN = Job("forgotten")
"""Slurm drops a job some minutes after its end."""


def parse_queue(said: str) -> tuple[int, dict[str, Job]]:
    """When it was asked, by the cluster's clock, and facejob's jobs by their ids."""
    lines = said.splitlines()
    rows = (line.strip().split("|", 3) for line in lines)
    jobs = {row[0]: Job(row[1], row[2]) for row in rows if len(row) == 4 and row[3].startswith("facejob-")}
    return next(int(line) for line in lines if line.isdigit()), jobs


def _rejection(said: str) -> FacejobError:
    lines = re.sub(r"(?m)^sbatch: (error: )?", "", said).strip().splitlines()
    return FacejobError(f"Slurm rejected the job: {'; '.join(lines)}")


class Queue:
    def __init__(self, login: LoginNode, settings: Settings) -> None:
        self._login, self._lock = login, threading.Lock()
        self._jobs: dict[str, Job] = {}
        self._seen_at, self._ask_again_at, self._changed_at = 0, 0.0, time.monotonic()
        self._failure: FacejobError | None = None
        # A site's own defaults count unless a setting says otherwise: to sbatch, a variable outranks the script.
        settled = {"PARTITION": settings.slurm_partition, "ACCOUNT": settings.slurm_account, "QOS": settings.slurm_qos}
        self._passed_on = " ".join([_PASSED_ON, *(f"SBATCH_{name}" for name, value in settled.items() if not value)])

    def submit(self, name: str, lease_ids: Sequence[str], *, at_once: int | None = None, after: str = "") -> str:
        """With `at_once`, as an array. The id is also written into each run's folder, in case our reply is lost."""
        array = f"0-{len(lease_ids) - 1}%{at_once}" if at_once else ""
        hosts = f"{self._login.folder}/hosts"
        said = self._login.run(_SBATCH + _SUBMIT, self._passed_on, hosts, name, array, after, *lease_ids)
        if found := re.search(r"^submitted:(\d+)$", said, re.MULTILINE):
            self._changed_at = time.monotonic()
            self._ask_again_at = self._changed_at + _SHORTEST_PAUSE if self._seen_at or not at_once else 0
            return found[1]
        raise _rejection(said.rpartition("rejected:")[2])

    def check(self, script: str) -> None:
        """A trial also fails for a job that would only have to wait, so only a wrong name or option counts."""
        said = self._login.run(
            f"{_SBATCH}clean_sbatch --test-only 2>&1 || true", self._passed_on, stdin=[script.encode()]
        )
        if re.search(r"(?i)\binvalid\b|unrecognized option", said):
            raise _rejection(said)

    def largest_array(self) -> int:
        found = re.search(r"^MaxArraySize\s*=\s*(\d+)", self._login.run("scontrol show config"), re.MULTILINE)
        return min(int(found[1]), 1000) if found else 1000

    def job(self, job_id: str, since: int, *, at_once: bool = False) -> Job | None:
        """None if Slurm has not been asked after that time, by the cluster's clock."""
        with self._lock:
            if at_once or time.monotonic() >= self._ask_again_at:
                self._ask()
            if self._failure:
                raise self._failure
            if self._seen_at < since or (self._seen_at == since and job_id not in self._jobs and not at_once):
                return None
            return self._jobs.get(job_id, FORGOTTEN)

    def _ask(self) -> None:
        """The longer nothing has changed, the less often."""
        before, self._failure = self._jobs, None
        try:
            self._seen_at, self._jobs = parse_queue(self._login.run(_ASK))
        except FacejobError as error:
            self._failure = TransientError(f"Slurm doesn't answer: {error}")
        now = time.monotonic()
        self._changed_at = self._changed_at if self._jobs == before else now
        self._ask_again_at = now + min(_SHORTEST_PAUSE + (now - self._changed_at) / 3, _LONGEST_PAUSE)

    def cancel(self, job_id: str) -> bool:
        """True once nothing of the job runs."""
        self._login.run('scancel --quiet "$1"', job_id)
        for pause in 0.5, 1, 2, 0:
            if (self.job(job_id, 0, at_once=True) or FORGOTTEN).has_ended:
                return True
            time.sleep(pause)
        return False
