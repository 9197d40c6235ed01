"""One try of the job: stage, start, watch, and stop it when a limit says so."""

import json
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from facejob.agent.file_kinds import Kind
from facejob.agent.job.failure_reasons import explain_exit, memory_kills
from facejob.agent.job.gpu import UnfitHost, run_kernel
from facejob.agent.job.limits import Limits, Stop
from facejob.agent.job.log import Log
from facejob.agent.job.process import JobProcess, RunningJob, command_for
from facejob.agent.job.restarts import Restarts, note_started_over
from facejob.agent.job.staging import Staged, activate, fetch_code, installed_packages, installing_environment, stage
from facejob.agent.nodes.single import SingleNode
from facejob.agent.outputs.job_tree import job_tree
from facejob.agent.outputs.outbox import Outbox
from facejob.agent.outputs.verdicts import JobEnd
from facejob.agent.outputs.watcher import Watcher
from facejob.agent.outside.files import Outside
from facejob.agent.shell.environment_script import offer_environment
from facejob.agent.status.heartbeat import HeartbeatSender
from facejob.agent.status.metrics import follow_metrics
from facejob.agent.upload.saving import Saving
from facejob.base.errors import FacejobError
from facejob.base.text import readable_name
from facejob.base.threads import in_background, supervised
from facejob.base.units import KIB, duration
from facejob.providers.gpus import GpuRequest
from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch
from facejob.records.progress import Ending

if TYPE_CHECKING:
    from facejob.agent.job.gpu_queue import GpuQueue
    from facejob.agent.nodes.multi_node_job import MultiNodeJob

T = TypeVar("T")
_MOST_WATCHED_MODELS = 1000


@dataclass
class Start:
    """What a later agent needs to know about a job that was started."""

    started_at: float
    job_started_at: float
    shipped: dict[str, int]
    restarts: int
    code_hashes: dict[str, str] = field(default_factory=dict)


class _NeverStarted(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


@dataclass
class Supervisor:
    launch: Launch
    folder: HostFolder
    log: Log
    limits: Limits
    heartbeats: HeartbeatSender
    saving: Saving
    outside: Outside
    in_container: bool
    lead: SingleNode
    gpu_queue: "GpuQueue | None"
    _notes: list[str] = field(default_factory=list)

    def run(self, earlier: Start | None) -> tuple[Ending, Watcher | None]:
        """The watcher is None if the job never started."""
        try:
            return self._train(self._prepare(earlier), earlier)
        except _NeverStarted as never:
            return self._ending(never.stop, None), None
        except (FacejobError, OSError) as error:
            if (self.folder.start.exists() or isinstance(error, UnfitHost)) and not earlier:
                raise
            return self._ending(Stop("failed", f"the job could not be started: {error}"), None), None
        finally:
            if self.gpu_queue:
                self.gpu_queue.leave()

    def _wait_for_gpus(self, queue: "GpuQueue") -> None:
        def waiting(reason: str) -> None:
            if stop := self.limits.stop():
                raise _NeverStarted(stop)
            if self.heartbeats.heartbeat.detail != reason:
                self.heartbeats.update(status="queued", detail=reason, proving_gpu=False)

        self.heartbeats.own_gpus, variables = queue.wait(waiting)
        self.launch.spec.env |= variables
        self.heartbeats.update(status="starting")

    def _prepare(self, earlier: Start | None) -> Staged:
        launch, records = self.launch, self.saving.records
        resume_from = records.prefix if earlier else launch.spec.resume_prefix
        if self.gpu_queue:
            self._wait_for_gpus(self.gpu_queue)
        self.heartbeats.update(detail="fetching code and inputs")
        code = self._finish(in_background(lambda: fetch_code(launch, records, self.folder)))
        staging = in_background(lambda: stage(launch, records, self.folder, code, resume_from))
        if launch.install:
            self.heartbeats.update(detail="installing dependencies")
            self._install(launch.install, installing_environment(launch, code))
        if gpu := launch.spec.gpu:
            self.heartbeats.update(detail="trying the GPU")
            env = {**os.environ, **launch.spec.env}
            count = GpuRequest.parse(gpu).count
            self._finish(in_background(lambda: run_kernel(launch.python, count, env, launch.wrapper)))
            self.heartbeats.update(detail="fetching code and inputs", proving_gpu=False)
        activate(launch, staged := self._finish(staging), self.folder)
        if launch.nodes:
            self.heartbeats.update(detail="waiting for the other nodes")
        if stop := self.lead.gather(records, resume_from):
            raise _NeverStarted(stop)
        return staged

    def _finish(self, work: Future[T]) -> T:
        while not wait([work], 0.1).done:
            if stop := self.limits.stop():
                raise _NeverStarted(stop)
        return work.result()

    def _install(self, script: str, env: Mapping[str, str]) -> None:
        installer = JobProcess(["/bin/sh", "-ec", script], self.folder.root, env, self.log)
        stop = self._wait_for(installer, grace=0)
        installer.end_stragglers(self.folder.work, 0)
        if stop or installer.exit_code:
            raise _NeverStarted(stop or Stop("failed", "its dependencies could not be installed; see the log"))

    def _train(self, staged: Staged, earlier: Start | None) -> tuple[Ending, Watcher]:
        spec, folder = self.launch.spec, self.folder
        watcher, shipped = self._watch(staged)
        with suppress(OSError):
            folder.ballast.write_bytes(bytes(128 * KIB))

        started_at = earlier.job_started_at if earlier else time.time()
        offer_environment(folder, self.launch, staged.env)
        if spec.restarts and not earlier:
            Restarts(**spec.restarts).save(folder)
        self._report_restarts()
        self.heartbeats.update(status="running", detail="", job_started_at=started_at)
        self.heartbeats.exchange(self.saving.records)
        if stop := self.limits.stop():
            raise _NeverStarted(stop)
        restarts = earlier.restarts + 1 if earlier else Restarts.of(folder).judged + 1
        start = Start(self.heartbeats.heartbeat.started_at, started_at, shipped, restarts, staged.code_hashes)
        partial = folder.start.with_suffix(".partial")
        partial.write_text(json.dumps(vars(start)))
        partial.replace(folder.start)
        self.limits.start_job(started_at)

        kills, is_resumed = memory_kills(), bool(staged.restored and staged.restored.has_saved_state)
        job = self.lead.start([*spec.command, *(spec.resume_args if is_resumed else ())], staged.env, self._spawn)
        packages = in_background(lambda: installed_packages(command_for(self.launch, ["python"])))
        watching = supervised(
            "watching the job's files", lambda: watcher.follow(job), self._cannot_save(watcher), job.exited
        )
        supervised("noticing writes", lambda: watcher.events.follow(job.exited), self.log.report, job.exited)
        supervised("guarding the disk", lambda: watcher.outbox.guard_disk(job.exited), self.log.report, job.exited)
        self.saving.follow(watcher, self._cannot_save(watcher))
        supervised(
            "reading the metrics",
            lambda: follow_metrics(spec, watcher, self.log.mask, self.heartbeats.update, job.exited),
            self.log.report,
            job.exited,
        )
        if spec.gpu:
            supervised("watching the GPU", self.heartbeats.follow_gpus, self.log.report, job.exited)

        stop = self._wait_for(job, spec.grace, before_stopping=watcher.expect_sigterm)
        cut_off = job.end_stragglers(folder.work, spec.grace)
        stop = self.limits.cause_of(stop)
        if watcher.events.unread:
            note_started_over(folder)
        end = JobEnd(job.exited_at, not stop and not job.exit_code, 137 if job.was_killed else job.exit_code, cut_off)
        if stop is None and job.exit_code:
            for_memory = memory_kills() > kills
            stop = Stop(
                "failed",
                explain_exit(job.exit_code, self.log.tail(), folder.work, killed_for_memory=for_memory),
            )
        ending = self._ending(stop or Stop("succeeded", "the job exited 0"), job.exit_code)
        ending.packages, ending.input_digests = packages.result(), staged.input_digests
        if spec.gpu and (idle := self.heartbeats.heartbeat.gpu_idle_seconds) > 60:
            ending.notes.append(f"The GPU was idle for the last {duration(idle)} of the job.")
        folder.ballast.unlink(missing_ok=True)
        if not (ending.interrupted and start.restarts < self.launch.restarts):
            remember_ending(folder, ending)
        wait([watching])
        watcher.finish(end)
        ending.notes += self._notes
        if self._notes and folder.ending.exists():
            remember_ending(folder, ending)
        return ending, watcher

    def _watch(self, staged: Staged) -> tuple[Watcher, dict[str, int]]:
        """Also returns the stamps of the code, which is no output."""
        spec, folder, restored = self.launch.spec, self.folder, staged.restored
        entries = restored.entries if restored else {}
        tree, shipped = job_tree(spec, folder, staged, self.outside, self.log.say, in_container=self.in_container)
        tree = self.lead.tree_to_store(tree, folder)
        folder.journal.unlink(missing_ok=True)
        shutil.rmtree(folder.spool, ignore_errors=True)
        watcher = Watcher(tree, Outbox(folder, self.log.say), spec.checkpoints)
        watcher.events.start()
        sync = self.saving.attach(watcher)
        self.heartbeats.saving, self.saving.restored = self.saving.progress, entries
        if restored:
            inherited = watcher.inherit(entries)
            sync.inherit(inherited, restored.point)
            saved = sorted((v for v in inherited if v.kind == restored.point.weight > Kind.PLAIN), key=lambda v: -v.at)
            watcher.events.notice_reading(
                v.original.replace(str(folder.merged), str(folder.work)) for v in saved[:_MOST_WATCHED_MODELS]
            )
            if restored.point.weight == Kind.MODEL:
                watcher.on_new_model = lambda: self._notice_fresh_start(watcher)
        return watcher, shipped

    def _notice_fresh_start(self, watcher: Watcher) -> None:
        watcher.on_new_model = lambda: None
        if watcher.events.unread:
            note = (
                "the job saved anew without reading the checkpoint that it was given, so it seems to have started "
                "over. That checkpoint is kept too. If the script must be told to resume, use --resume-args."
            )
            self.saving.attach(watcher).pin_first_point = True
            note_started_over(self.folder)
            self._report_restarts()
            self.log.say(note)
            self._notes.append(note[0].upper() + note[1:])

    def _report_restarts(self) -> None:
        """A spot host may never return, and then the driver does the counting."""
        if self.launch.spec.spot:
            self.heartbeats.update(restarts=vars(Restarts.of(self.folder)))

    def _cannot_save(self, watcher: Watcher) -> Callable[[str], None]:
        def report(fault: str) -> None:
            self.log.report(fault)
            watcher.outbox.fall_behind(self.log.mask(fault), say=False)

        return report

    def _spawn(self, command: Sequence[str], env: Mapping[str, str]) -> JobProcess:
        words = command_for(self.launch, command)
        try:
            return JobProcess(words, self.folder.work / self.launch.spec.workdir, env, self.log)
        except OSError as error:
            raise _NeverStarted(Stop("failed", f"can't run {words[0]}: {error.strerror}")) from None

    def _wait_for(
        self,
        job: "JobProcess | MultiNodeJob",
        grace: float,
        before_stopping: Callable[[RunningJob], None] = lambda _: None,
    ) -> Stop | None:
        while not job.exited.wait(0.1):
            if stop := self.limits.stop():
                self.log.say(f"{stop.reason}. The job has {duration(grace)} to save.")
                before_stopping(job)
                job.ask_to_stop()
                if not job.exited.wait(grace):
                    job.kill()
                return stop
        return None

    def _ending(self, stop: Stop, exit_code: int | None) -> Ending:
        return Ending(
            status=stop.status,
            reason=readable_name(self.log.mask(stop.reason)),
            interrupted=stop.interrupted,
            exit_code=exit_code,
            started_at=self.heartbeats.heartbeat.started_at,
            job_started_at=None if exit_code is None else self.limits.job_started_at,
            job_ended_at=time.time(),
        )


def remember_ending(folder: HostFolder, ending: Ending) -> None:
    with suppress(OSError):
        partial = folder.ending.with_suffix(".partial")
        partial.write_bytes(ending.to_bytes())
        partial.replace(folder.ending)
