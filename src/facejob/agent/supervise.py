"""One try of the job: stage, start, watch, and stop it when a limit says so."""

import json
import math
import os
import signal
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass

from facejob.agent.captures import Spool
from facejob.agent.causes import explain_exit, memory_kills
from facejob.agent.limits import Limits, Stop
from facejob.agent.log import Log
from facejob.agent.process import JobProcess
from facejob.agent.pulse import Pulse
from facejob.agent.saving import Saving
from facejob.agent.staging import Staged, installed_packages, stage
from facejob.agent.tree import Tree, stamp_of
from facejob.agent.watcher import Watcher
from facejob.background import in_background
from facejob.errors import FacejobError
from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch
from facejob.records.progress import Ending
from facejob.records.text import readable_name
from facejob.records.units import KIB, duration


@dataclass
class Start:
    """What a later agent needs to know about a job that was started."""

    started_at: float
    job_started_at: float
    shipped: dict[str, int]
    restarts: int


class _NeverStarted(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


@dataclass
class Supervisor:
    launch: Launch
    folder: HostFolder
    log: Log
    limits: Limits
    pulse: Pulse
    saving: Saving

    def run(self, earlier: Start | None) -> tuple[Ending, Watcher | None]:
        """The watcher is None if the job never started."""
        try:
            return self._train(self._prepare(earlier), earlier)
        except _NeverStarted as never:
            return self._ending(never.stop, None), None
        except (FacejobError, OSError) as error:
            if self.folder.start.exists() and not earlier:
                raise
            return self._ending(Stop("failed", f"the job could not be started: {error}"), None), None

    def _prepare(self, earlier: Start | None) -> Staged:
        launch, records = self.launch, self.saving.records
        resume_from = records.prefix if earlier else launch.spec.resume_prefix
        self.pulse.update(detail="fetching code and inputs")
        staging = in_background(lambda: stage(launch, records, self.folder, resume_from))
        if launch.install:
            self.pulse.update(detail="installing dependencies")
            self._install(launch.install)
        while not wait([staging], 0.1).done:
            if stop := self.limits.stop():
                raise _NeverStarted(stop)
        return staging.result()

    def _install(self, script: str) -> None:
        installer = JobProcess(["/bin/sh", "-ec", script], self.folder.root, os.environ, self.log)
        stop = self._wait_for(installer, grace=0)
        installer.end_stragglers(self.folder.work, 0)
        if stop or installer.exit_code:
            raise _NeverStarted(stop or Stop("failed", "its dependencies could not be installed; see the log"))

    def _train(self, staged: Staged, earlier: Start | None) -> tuple[Ending, Watcher]:
        spec, folder = self.launch.spec, self.folder
        tree = Tree(folder.work, spec)
        shipped = {name: stamp_of(found) for name, found in tree.walk() if name not in staged.inherited}
        folder.journal.unlink(missing_ok=True)
        watcher = Watcher(tree, Spool(folder), shipped)
        watcher.inherit(staged.inherited)
        sync = self.saving.attach(watcher)
        with suppress(OSError):
            folder.ballast.write_bytes(bytes(128 * KIB))

        started_at = earlier.job_started_at if earlier else time.time()
        self.pulse.update(status="running", detail="", job_started_at=started_at)
        self.pulse.exchange(self.saving.records)
        if stop := self.limits.stop():
            raise _NeverStarted(stop)
        start = Start(self.pulse.heartbeat.started_at, started_at, shipped, earlier.restarts + 1 if earlier else 0)
        partial = folder.start.with_suffix(".partial")
        partial.write_text(json.dumps(vars(start)))
        partial.replace(folder.start)
        self.limits.job_started_at = started_at

        closes, kills = watcher.listen(), memory_kills()
        job = self._spawn(spec.command, staged.env)
        self.saving.records.store.patience.reset(math.inf)
        packages = in_background(lambda: installed_packages(self.launch.python))
        in_background(lambda: closes.follow(job.exited))
        watching = in_background(lambda: watcher.follow(job))
        self.saving.syncing = in_background(lambda: sync.follow(self.log.say))
        self.pulse.transfer = lambda: (sync.bytes_sent, sync.bytes_in_wave + watcher.backlog.size)
        if spec.gpu:
            in_background(self.pulse.follow_gpus)

        stop = self._wait_for(job, spec.grace)
        cut_off = job.end_stragglers(folder.work, spec.grace)
        if stop is None and job.exit_code:
            for_memory = memory_kills() > kills
            stop = Stop(
                "failed",
                explain_exit(job.exit_code, self.log.tail(), folder.work, killed_for_memory=for_memory),
            )
        ending = self._ending(stop or Stop("succeeded", "the job exited 0"), job.exit_code)
        ending.packages, ending.input_digests = packages.result(), staged.input_digests
        if spec.gpu and (idle := self.pulse.heartbeat.gpu_idle_seconds) > 60:
            ending.notes.append(f"The GPU was idle for the last {duration(idle)} of the job.")
        folder.ballast.unlink(missing_ok=True)
        if not (ending.interrupted and start.restarts < self.launch.restarts):
            remember_ending(folder, ending)
        wait([watching])
        watcher.finish(exited_0=job.exit_code == 0, exited_at=job.exited_at, cut_off=cut_off)
        return ending, watcher

    def _spawn(self, command: Sequence[str], env: Mapping[str, str]) -> JobProcess:
        program = self.launch.python if command[0] in ("python", "python3") else command[0]
        try:
            return JobProcess([program, *command[1:]], self.folder.work, env, self.log)
        except OSError as error:
            raise _NeverStarted(Stop("failed", f"can't run {program}: {error.strerror}")) from None

    def _wait_for(self, job: JobProcess, grace: float) -> Stop | None:
        while not job.exited.wait(0.1):
            if stop := self.limits.stop():
                self.log.say(f"{stop.reason}. The job has {duration(grace)} to save.")
                job.send(signal.SIGTERM)
                if not job.exited.wait(grace):
                    job.send(signal.SIGKILL)
                    job.exited.wait()
                return stop
        return None

    def _ending(self, stop: Stop, exit_code: int | None) -> Ending:
        return Ending(
            status=stop.status,
            reason=readable_name(self.log.mask(stop.reason)),
            interrupted=stop.interrupted,
            exit_code=exit_code,
            started_at=self.pulse.heartbeat.started_at,
            job_started_at=None if exit_code is None else self.limits.job_started_at,
            job_ended_at=time.time(),
        )


def remember_ending(folder: HostFolder, ending: Ending) -> None:
    with suppress(OSError):
        partial = folder.ending.with_suffix(".partial")
        partial.write_bytes(ending.to_bytes())
        partial.replace(folder.ending)
