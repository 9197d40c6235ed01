"""The agent's life: check, train once, save, release. After a restart it takes up where it was."""

import fcntl
import json
import math
import os
import signal
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from facejob.agent.job.clearing import clear
from facejob.agent.job.gpu import UnfitHost, check_gpus
from facejob.agent.job.limits import Limits
from facejob.agent.job.log import Log
from facejob.agent.job.process import end_leftovers
from facejob.agent.job.restarts import given_up, is_worth_restarting, seconds_since_last_agent
from facejob.agent.job.restoring import drop_links_to
from facejob.agent.job.staging import PROVIDER_KEYS
from facejob.agent.nodes.single import SingleNode
from facejob.agent.outputs.outbox import Outbox
from facejob.agent.outputs.tree import Tree
from facejob.agent.outputs.verdicts import JobEnd
from facejob.agent.outputs.watcher import Watcher
from facejob.agent.outside.files import Outside
from facejob.agent.status.heartbeat import HeartbeatSender
from facejob.agent.status.notices import Notifier
from facejob.agent.status.renewal import Renewal
from facejob.agent.status.self_release import SelfRelease
from facejob.agent.supervisor import Start, Supervisor, remember_ending
from facejob.agent.upload.saving import Saving
from facejob.base.errors import CorruptError, Exit, FacejobError
from facejob.base.threads import in_background, supervised
from facejob.base.units import duration
from facejob.providers.gpus import GpuRequest
from facejob.providers.host_folder import EXIT_INTERRUPTED, HostFolder
from facejob.records.launch import Access, Launch
from facejob.records.progress import Ending, Heartbeat, Result
from facejob.records.spec import RunControl
from facejob.store.layout import Records, run_records
from facejob.store.registry import open_store
from facejob.store.retry import ServiceError, TransientError

if TYPE_CHECKING:
    from facejob.agent.job.gpu_queue import GpuQueue

_INHERITED_SECRETS = (*PROVIDER_KEYS, "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_PREFLIGHT_SECONDS = 30
_STAGING_SECONDS = 120
_FALLBACK_SECONDS = 60


class Agent:
    def __init__(self, launch: Launch, *, in_container: bool) -> None:
        os.makedirs(launch.folder, exist_ok=True)
        self._folder = HostFolder(os.path.realpath(launch.folder))
        with suppress(OSError):  # Some providers' volumes have no locks, and there only one agent runs.
            fcntl.flock(os.open(launch.folder, os.O_RDONLY), fcntl.LOCK_EX)
        self._host = SelfRelease(launch.controls)
        self._launch = (self._folder.start.exists() and self._host.handed_launch()) or launch
        self._spec = self._launch.spec
        os.environ.update(self._launch.env)
        secrets = [*self._launch.secret_values(), *(os.environ.get(name, "") for name in _INHERITED_SECRETS)]
        self._log = Log(self._folder.job_log, secrets)
        controls, allowance = self._launch.controls, self._launch.allowance
        self._bill = None
        if controls and allowance:
            from facejob.agent.job.bill import Bill

            self._bill = Bill(self._folder, controls, allowance)
        if self._bill and self._host.can_park:
            supervised("keeping the watchdog", self._bill.keep_watchdog, self._log.report, threading.Event())
        self._renewal = Renewal(self._launch, self._folder)
        self._limits = Limits(self._launch, self._bill)
        self._heard_at: Records | None = None
        """Where the client looks for heartbeats."""
        self._lead = SingleNode(self._launch)
        if nodes := self._launch.nodes:
            from facejob.agent.nodes.lead import Lead

            self._lead = Lead(self._launch, nodes, self._limits, self._log)
        self._idle_seconds = seconds_since_last_agent(self._folder)
        self._heartbeats = HeartbeatSender(self._folder, self._limits, self._log)
        self._notifier = Notifier(self._launch, lambda: self._heartbeats.heartbeat, self._log.say)
        self._in_container, self._outside = in_container, Outside(self._folder, self._spec, in_container=in_container)
        self._job_over = threading.Event()
        self._gpu_queue: GpuQueue | None = None
        self._complained_at, self._is_renewing = -math.inf, False

    def live(self) -> int:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, lambda *_: setattr(self._limits, "host_is_closing", True))
        try:
            return self._live()
        except Exception:
            # A provider would restart us for ever, billing. Parking keeps whatever is on the disk.
            os.write(2, os.fsencode(self._log.mask(traceback.format_exc())))
            with suppress(Exception):
                self._notifier.held("its agent failed")
            self._park()
            return Exit.JOB_FAILED

    def _park(self) -> bool:
        try:
            self._outside.rescue()
        except Exception as error:  # The bill must stop all the same.
            self._log.say(f"files outside the job's folder could not be moved to the disk that is kept ({error}).")
        return self._host.park(self._log.say)

    def _live(self) -> int:
        folder = self._folder
        if folder.ended.exists() and folder.ended.read_text() == "sealed":
            return self._leave("sealed")
        while self._has_moved():
            self._park()
        folder.ended.unlink(missing_ok=True)
        supervised("reporting progress", self._heartbeats.follow_folder, self._log.report, self._heartbeats.stopped)
        start = Start(**json.loads(folder.start.read_text())) if folder.start.exists() else None
        if start or self._launch.recovering:
            return self._take_over(start)
        try:
            records = self._heard_at = self._open(self._launch.stores[0], _PREFLIGHT_SECONDS)
            earlier = records.read(Heartbeat)
            if earlier and earlier.job_started_at:  # The provider restarted us on a wiped disk.
                return self._take_over(Start(earlier.started_at, earlier.job_started_at, {}, self._launch.restarts))
            self._check_host()
        except FacejobError as error:
            return self._refuse(error)
        try:
            return self._train(records, None)
        except UnfitHost as error:
            self._job_over.set()
            return self._refuse(error)

    def _refuse(self, error: FacejobError) -> int:
        reason = self._log.mask(str(error))
        self._heartbeats.update(accepted=False, proving_gpu=False, refused=True, detail=reason)
        self._heartbeats.stopped.set()
        was_heard = self._beat_once(_PREFLIGHT_SECONDS / 3)
        os.write(2, os.fsencode(f"refused {reason}\n"))
        if self._launch.controls and not was_heard:
            time.sleep(self._launch.controls.linger)
        return self._leave(f"refused {reason}")

    def _open(self, access: Access, retry_seconds: float, deadline: float = math.inf) -> Records:
        records = run_records(open_store(access.url, access.credentials), self._spec.run_id)
        records.store.retry_budget.reset(retry_seconds, deadline)
        records.store.retry_budget.on_failure = self._complain
        records.store.probe(records.prefix)
        if access is self._launch.stores[0] and not self._is_renewing:
            self._is_renewing, over = True, self._heartbeats.stopped
            follow = partial(self._renewal.follow, records.store, over)
            supervised("renewing credentials", follow, self._log.report, over)
        return records

    def _complain(self, failure: TransientError) -> None:
        if time.monotonic() - self._complained_at > 60:
            self._complained_at = time.monotonic()
            self._log.say(f"{failure} Trying again.")

    def _check_host(self) -> None:
        if self._spec.gpu and self._launch.queues_for_gpus:
            from facejob.agent.job.gpu_queue import GpuQueue

            env = {**os.environ, **self._spec.env}
            self._gpu_queue = GpuQueue(self._spec.run_id, GpuRequest.parse(self._spec.gpu), env)
        elif self._spec.gpu:
            check_gpus(GpuRequest.parse(self._spec.gpu))
        for access in self._launch.stores[1:]:
            self._open(access, _PREFLIGHT_SECONDS)

    def _train(self, records: Records, earlier: Start | None) -> int:
        records.store.retry_budget.reset(_STAGING_SECONDS)
        self._heartbeats.update(accepted=True, proving_gpu=bool(self._spec.gpu) and not earlier)
        if self._launch.controls:
            self._heartbeats.exchange(records)
        saving = Saving(self._spec, records, self._folder, self._log, fresh=not earlier)
        saving.shipping = supervised(
            "storing the log", partial(saving.shipper.follow, self._job_over), self._log.report, self._job_over
        )
        supervised(
            "sending heartbeats",
            partial(self._heartbeats.follow_store, records),
            self._log.report,
            self._heartbeats.stopped,
        )
        if self._spec.gpu:
            in_background(partial(self._notifier.follow_gpus, self._job_over))
        supervisor = Supervisor(
            self._launch,
            self._folder,
            self._log,
            self._limits,
            self._heartbeats,
            saving,
            self._outside,
            self._in_container,
            self._lead,
            self._gpu_queue,
        )
        ending, watcher = supervisor.run(earlier)
        if watcher is None:
            if ending.interrupted and self._launch.restarts and is_worth_restarting(self._folder, None):
                self._log.say(f"{ending.reason}, before the job had started.")
                return EXIT_INTERRUPTED
            remember_ending(self._folder, ending)
            watcher, saving.sync = self._watcher_of(None, ending), None
        deadline = self._saving_deadline()
        self._begin_saving(ending, watcher, saving, deadline)
        if ending.interrupted and self._launch.restarts and not self._folder.ending.exists():
            if self._store_for_restart(saving, watcher):  # The next agent will resume, so there is no result yet.
                saving.shipping.result()
                return EXIT_INTERRUPTED
            remember_ending(self._folder, ending := given_up(ending))
        return self._save(ending, watcher, saving, deadline)

    def _store_for_restart(self, saving: Saving, watcher: Watcher) -> bool:
        """False if restarts no longer get the job anywhere."""
        sync = saving.store_outputs(watcher)
        sync.commit()
        return is_worth_restarting(self._folder, sync.catalog.entries())

    def _take_over(self, start: Start | None) -> int:
        """Finish what an earlier agent left. The job is not run again unless the launch allows restarts."""
        end_leftovers(self._folder.scratch)
        self._folder.ballast.unlink(missing_ok=True)
        ended = self._folder.ending.exists()
        if ended:
            ending = Ending.parse(self._folder.ending.read_bytes(), "the host's record of the job's end")
        else:
            ending = Ending(
                status="failed",
                reason=f"the host or its agent was stopped {'while the job ran' if start else 'at the start'}",
                interrupted=True,
                started_at=start.started_at if start else time.time(),
                job_started_at=start and start.job_started_at,
                job_ended_at=time.time(),
            )
            self._heartbeats.listen_to_folder()
            if (stop := self._limits.stop()) and stop.status == "cancelled":
                ending.status, ending.reason, ending.interrupted, ended = stop.status, stop.reason, False, True
        watcher = self._watcher_of(start, ending)
        self._heartbeats.update(accepted=True, started_at=ending.started_at, job_started_at=ending.job_started_at)
        if start and not ended and start.restarts < self._launch.restarts and not self._launch.recovering:
            with suppress(ServiceError):
                records = self._open(self._launch.stores[0], self._spec.hold)
                watcher.outbox.finished.set()
                if self._store_for_restart(Saving(self._spec, records, self._folder, self._log, fresh=False), watcher):
                    self._log.say("the job was interrupted. It goes on from its restore point.")
                    start.job_started_at += self._idle_seconds
                    return self._train(records, start)
                ending = given_up(ending)
                watcher = self._watcher_of(start, ending)
        remember_ending(self._folder, ending)
        self._begin_saving(ending, watcher, None, math.inf)
        return self._save(ending, watcher, None, self._saving_deadline())

    def _has_moved(self) -> bool:
        """A spot host that returns too late stores nothing either, since the next try is using its restore point."""
        with suppress(FacejobError):
            if self._spec.spot and not self._launch.recovering:
                records = self._open(self._launch.stores[0], self._spec.hold)
                self._limits.obey(control := records.read(RunControl))
                return bool(control and control.moved)
        return False

    def _saving_deadline(self) -> float:
        return self._limits.saving_deadline() if self._host.can_park else math.inf

    def _watcher_of(self, start: Start | None, ending: Ending) -> Watcher:
        # Without a start, the folder holds only code and half-fetched files.
        work = self._folder.work if start else self._folder.root / "nothing"
        work.mkdir(exist_ok=True)
        tree = Tree(work, self._spec, self._outside if start else None)
        if start and self._folder.merged.exists():
            tree = Tree(self._folder.merged, self._spec)
        watcher = Watcher(tree, Outbox(self._folder, self._log.say), self._spec.checkpoints)
        if start:
            tree.leave_out_code(start.shipped, start.code_hashes)
            watcher.recall()
        watcher.finish(JobEnd(0, succeeded=ending.status == "succeeded"))
        return watcher

    def _begin_saving(self, ending: Ending, watcher: Watcher, saving: Saving | None, deadline: float) -> None:
        self._heartbeats.update(
            status="saving", detail="", proving_gpu=False, job_ended_at=ending.job_ended_at, exit_code=ending.exit_code
        )
        if saving:
            room_for_fallback = 2 * _FALLBACK_SECONDS * (len(self._launch.stores) > 1)
            saving.records.store.retry_budget.reset(max(self._spec.hold, 1), deadline - room_for_fallback)
        for event in watcher.outbox.finished, watcher.outbox.changed, self._job_over:
            event.set()

    def _save(self, ending: Ending, watcher: Watcher, saving: Saving | None, deadline: float) -> int:
        while failure := self._try_stores(ending, watcher, saving, deadline):
            self._log.say(f"the outputs are held on the host: {failure}")
            self._heartbeats.update(status="held", detail=self._log.mask(failure))
            with suppress(OSError):
                self._folder.ended.write_text("held")
            self._beat_once()
            self._notifier.held(self._log.mask(failure))
            # This returns only while the host still bills, and then saving is the best use of the time.
            if self._park():
                return Exit.HELD
            saving, deadline = None, math.inf
        return self._leave("sealed", len(watcher.latest))

    def _try_stores(self, ending: Ending, watcher: Watcher, saving: Saving | None, deadline: float) -> str:
        """Why no store took the outputs, or nothing if one did."""
        failures: list[str] = []
        last_versions: dict[str, int] = {}
        for number, access in enumerate(self._launch.stores):
            hold = max(1, min(self._spec.hold, _FALLBACK_SECONDS) if number else self._spec.hold)
            if number:
                self._log.say(f"{failures[-1]} Saving to {access.url} instead.")
            try:
                if not saving:
                    records = self._open(access, hold, deadline)
                    self._heard_at = self._heard_at or records
                    if _has_result(records):
                        return ""
                    saving = Saving(self._spec, records, self._folder, self._log, fresh=False)
                    saving.attach(watcher, last_versions)
                waited = time.time() - ending.job_ended_at if number else 0
                saving.seal(watcher, ending, waited, self._heartbeats.update)
            except ServiceError as error:
                failures.append(str(error))
                if saving and saving.sync:
                    last_versions = saving.sync.catalog.last_versions()
                    watcher.outbox.start_over(watcher.latest.values())
                saving = None
            else:
                self._notifier.ended(saving.records, ending)
                return ""
        return f"{' '.join(failures)} It was tried for up to {duration(self._spec.hold)}."

    def _beat_once(self, seconds: float = 1) -> bool:
        """True if the store took it."""
        if records := self._heard_at:
            records.store.retry_budget.reset(seconds - 1)
            with suppress(ServiceError, TimeoutError):
                in_background(partial(records.write, self._heartbeats.update())).result(seconds)
                return True
        return False

    def _leave(self, why: str, outputs: int = 0) -> int:
        self._heartbeats.stopped.set()
        folder = self._folder
        folder.ballast.unlink(missing_ok=True)
        with suppress(OSError):
            folder.ended.write_text(why)
        self._lead.dismiss()
        drop_links_to(folder, self._spec.earlier_folders)
        self._host.release(self._beat_once)
        if not self._launch.shared:
            clear(folder, self._launch, outputs)
        return Exit.SUCCEEDED if why == "sealed" else Exit.USAGE


def _has_result(records: Records) -> bool:
    with suppress(CorruptError):
        result = records.read(Result)
        return bool(result and records.named_manifest(result.manifest))
    return False
