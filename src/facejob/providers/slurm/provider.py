"""A Slurm cluster. A host is a folder on the shared disk, and the job that works in it."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.local.provider import ended_host
from facejob.providers.protocol import Host, HostRequest, Prepared, Provider, host_name
from facejob.providers.slurm import batch, partitions
from facejob.providers.slurm.login import LoginNode
from facejob.providers.slurm.partitions import Partition
from facejob.providers.slurm.preparer import Preparer
from facejob.providers.slurm.queue import FORGOTTEN, Job, Queue
from facejob.providers.slurm.states import Note, live_state
from facejob.records.base import RUN_ID_PATTERN
from facejob.records.launch import Access
from facejob.records.spec import Spec
from facejob.store.layout import run_prefix
from facejob.store.protocol import Store
from facejob.store.retry import ServiceError

_UNSUBMITTED_SECONDS = 1800
"""A sweep's cells are submitted together, once all have their folders."""
_CHECK = """
command -v sbatch >/dev/null || { echo "there is no sbatch"; exit; }
mkdir -p "$1/hosts" "$1/store" "$1/code" && chmod 700 "$1/hosts" "$1/store" "$1/code"
"""
_CREATE = """
mkdir -p "$1/.batch" && cd "$1/.batch" && cat >launch && printf %s "$3" >script.sh &&
{ ln -f "$4" code.tar 2>/dev/null || cp "$4" code.tar; } && echo "$2 created $(date +%s)" >state
"""
_RECOVER = """
cd "$1/.batch" && rm -f launch && { "$3" -E -P -m facejob.agent --stdin "" >>slurm.log 2>&1; true; } &&
echo "$2 over $(date +%s)" >state
"""
_JOIN = """
job=$(squeue --noheader --jobs "$1" --format %A); shift
exec env -i PATH="$PATH" HOME="$HOME" ${TERM:+TERM="$TERM"} ${SLURM_CONF:+SLURM_CONF="$SLURM_CONF"} \\
    srun --jobid="$job" --overlap --relative=0 --nodes=1 --ntasks=1 --mpi=none --chdir=/ --quiet --unbuffered "$@"
"""
_WITHDRAW = 'cd "$1/.batch" && rm -f launch && touch ../job.log && echo "$2 over $(date +%s)" >state'
_REMOVE = 'rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1"; rm -rf "$1"; }'


class SlurmProvider(Provider):
    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings)
        for setting, choices in ("slurm_online", ("yes", "no")), ("slurm_runtime", ("uv", "apptainer")):
            if (value := getattr(settings, setting)) not in (None, *choices):
                raise FacejobError(f"{setting} is {value!r}. Give {' or '.join(choices)}.")
        self.reaches_stores = settings.slurm_online == "yes"
        self._login = LoginNode(name, settings)
        self.pace = 2 if self._login.ssh else 0.1
        self._queue, self._preparer = Queue(self._login, settings), Preparer(self._login, settings)
        self._jobs: dict[str, tuple[str, int]] = {}

    def check(self) -> None:
        batch.own_options(self.settings)
        if "there is no sbatch" in self._login.run(_CHECK, self._login.folder):
            advice = "Is it the login node?" if self._login.ssh else "From another machine, use --on slurm://USER@HOST."
            raise FacejobError(f"there is no sbatch on {self.name.partition('://')[2] or 'this machine'}. {advice}")

    @cached_property
    def _partition(self) -> Partition:
        return Partition.parse(self._login.run(partitions.ASK), self.settings.slurm_partition)

    def preview(self, spec: Spec, runs: int, max_parallel: int) -> str:
        try:
            partition, hosts = self._partition, self.folder("").rstrip("/")
        except ServiceError:  # A dry run needs no cluster.
            partition, hosts = Partition(), "SLURM_FOLDER/hosts"
        script = batch.script_for(spec, self.settings, partition, hosts=hosts, python=self._preparer.python_shown)
        return script.replace("\n", f"\n#SBATCH --array=0-{runs - 1}%{max_parallel}\n", 1) if runs > 1 else script

    def prepare(self, spec: Spec, code: Path, show: Callable[[str], None]) -> Prepared:
        # A wrong --gpu or account shows before a long installation, and before a sweep has made its runs.
        self._queue.check(batch.header_for(spec, self.settings, self._partition) + "true\n")
        return self._preparer.prepare(spec, code, show)

    def staging_store(self) -> str:
        return self._login.url_of(f"{self._login.folder}/store")

    def deliver(self, run_id: str, home: Access) -> bool:
        return self._preparer.deliver(run_id, home)

    def folder(self, lease_id: str) -> str:
        return f"{self._login.folder}/hosts/{lease_id}"

    def host_files(self, lease_id: str) -> Store:
        return self._login.store(self.folder(lease_id))

    def _read(self, lease_id: str, name: str) -> bytes | None:
        return self.host_files(lease_id).find(f".batch/{name}")

    def create(self, request: HostRequest) -> str:
        lease_id, folder, spec = request.lease_id, self.folder(request.lease_id), request.launch.spec
        launch = self._preparer.with_inputs_on_the_shared_disk(request.launch, fetch=not self.reaches_stores)
        # The shared disk is where an offline job's outputs wait, so it has no use for a fallback.
        stores = launch.stores if self.reaches_stores else launch.stores[:1]
        text = launch.model_copy(update={"code": f"{folder}/.batch/code.tar", "stores": stores}).encode()
        hosts = folder.rpartition("/")[0]
        script = batch.script_for(spec, self.settings, self._partition, hosts=hosts, python=self._preparer.python)
        self._login.run(_CREATE, folder, lease_id, script, str(launch.code), stdin=[text.encode()])
        return lease_id if request.lane else self._submit(host_name(lease_id), [lease_id])

    def hand_over(self, lease_ids: list[str], max_parallel: int) -> None:
        """One array, or several in turn if the site's are smaller than the sweep."""
        waiting = [name for name in lease_ids if not self._job_of(name) and self._read(name, batch.LAUNCH)]
        size, earlier = self._queue.largest_array() if waiting else 1, ""
        if not size:
            raise FacejobError("this cluster has switched job arrays off, and a sweep is one.")
        while waiting:
            cells, waiting = waiting[:size], waiting[size:]
            earlier = self._submit(f"{host_name('sweep')}-{cells[0]}", cells, waiting, max_parallel, earlier)

    def _submit(
        self,
        name: str,
        lease_ids: list[str],
        later: list[str] | None = None,
        at_once: int | None = None,
        after: str = "",
    ) -> str:
        try:
            return self._queue.submit(name, lease_ids, at_once=at_once, after=after)
        except FacejobError as error:
            if not isinstance(error, ServiceError):  # Otherwise we can't tell whether Slurm has it.
                for lease_id in (*lease_ids, *(later or ())):
                    self._login.run(_REMOVE, self.folder(lease_id))
            raise

    def _job_of(self, lease_id: str) -> tuple[str, int] | None:
        """Its id, and when it was submitted."""
        if lease_id not in self._jobs:
            found = re.fullmatch(rb"([0-9_]+) ([0-9]+)\n", self._read(lease_id, batch.JOB) or b"")
            if found:
                self._jobs[lease_id] = found[1].decode(), int(found[2])
        return self._jobs.get(lease_id)

    def hosts(self) -> list[Host]:
        names = self._login.run('[ ! -d "$1" ] || ls "$1"', self.folder("")).split()
        return [host for name in names if re.fullmatch(RUN_ID_PATTERN, name) and (host := self.find(name))]

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        note = Note.parse(self._read(lease_id, batch.STATE))
        if not note or note.lease_id != lease_id:  # The name may be a link to a run that goes on from this one.
            return None
        job_id, submitted_at = self._job_of(lease_id) or ("", 0)
        if not job_id and note.phase == "created" and time.time() - note.at > _UNSUBMITTED_SECONDS:
            return Host(lease_id, lease_id, "failed", "the command ended before it had submitted the job")
        job = self._queue.job(job_id, max(submitted_at, note.at)) if job_id and note.phase != "over" else None
        if state := live_state(note, job):
            return Host(job_id or lease_id, lease_id, *state)
        return replace(self._ended(lease_id, note, job), id=job_id or lease_id)

    def _ended(self, lease_id: str, note: Note, job: Job | None) -> Host:
        # A network disk may go on saying that the result isn't there, until its folder is listed.
        next(self._login.store(f"{self._login.folder}/store").list(f"{run_prefix(lease_id)}result"), None)
        host = ended_host(lease_id, self.host_files(lease_id))
        if host.state != "stopped":
            return host
        if note.phase == "created" and job and job.state == "FAILED":
            unseen = f"the compute node can't see {self._login.folder}. Set slurm_folder to a folder on a shared disk"
            return replace(host, state="failed", detail=unseen)
        said = (self._read(lease_id, batch.LOG) or b"").decode(errors="replace").strip().splitlines()
        if note.phase == "over" and self.host_files(lease_id).find("job.log") is None:
            return replace(host, state="failed", detail=host.detail or " ".join(said[-3:]))
        ending = f"Slurm says {job.state}." if job and job is not FORGOTTEN else ""
        return replace(host, detail=f"{ending} {host.detail}".strip())

    def _end_job(self, lease_id: str) -> bool:
        """True once no agent runs, or is going to."""
        note, job = Note.parse(self._read(lease_id, batch.STATE)), self._job_of(lease_id)
        return not job or bool(note and note.phase == "over") or self._queue.cancel(job[0])

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        return self._login.command(_JOIN, host.id, *["--pty"] * terminal, *command, terminal=terminal)

    def park(self, host: Host) -> None:
        if not self._job_of(host.lease_id):
            self._login.run(_WITHDRAW, self.folder(host.lease_id), host.lease_id)
        self._end_job(host.lease_id)

    def wake(self, host: Host, request: HostRequest) -> None:
        """Saving needs no allocation, so this agent runs on the login node."""
        if not self._end_job(host.lease_id):
            raise ServiceError(f"Slurm is still ending job {host.id}. Try again in a minute.")
        launch = request.launch.encode().encode()
        self._login.run(_RECOVER, self.folder(host.lease_id), host.lease_id, self._preparer.python, stdin=[launch])

    def destroy(self, host: Host) -> None:
        with suppress(ServiceError):
            if self._end_job(host.lease_id):
                self._login.run(_REMOVE, self.folder(host.lease_id))
