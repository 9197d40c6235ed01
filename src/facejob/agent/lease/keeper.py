"""The first process of a shared host. It starts an ordinary agent for each run, and ends the host when none comes."""

import itertools
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress

from facejob.agent.job.bill import Bill
from facejob.agent.job.gpu import SKIP_KERNEL
from facejob.agent.job.inputs import keep_inputs
from facejob.agent.lease.backlog import Backlog
from facejob.agent.lease.clearing import clear
from facejob.agent.shell.environment_script import offer_environment, withdraw_environment
from facejob.agent.status.self_release import SelfRelease
from facejob.base.errors import Exit, FacejobError
from facejob.base.threads import supervised
from facejob.providers.host_folder import HostFolder
from facejob.records.allowance import Allowance, Span
from facejob.records.launch import Access, Launch
from facejob.records.progress import Result
from facejob.records.sharing import Turn
from facejob.records.spec import RunControl, Spec
from facejob.store.channel import collect
from facejob.store.layout import Records, box_key, lease_records, run_records
from facejob.store.protocol import Store
from facejob.store.registry import open_store, scheme_of

_FIRST_LETTER_SECONDS = 60
_STORE_SECONDS = 120
_CLOSING_SECONDS = 10
_MOST_AGENTS = 3
"""For one run, before the host is parked."""
_BUSY_POLL, _IDLE_POLL, _CONTROL_EVERY = 3, 0.2, 10
"""In units of the store's pace, and in idle polls."""
_RENEWAL_EVERY = 10
"""In busy polls. With no run waiting, a letter can only bring credentials."""


class _Held(Exception):
    """The run's outputs are only here, so the host must stop and keep its disk."""


class Keeper:
    def __init__(self, launch: Launch, *, in_container: bool) -> None:
        assert launch.channel
        self._first, self._in_container = launch, in_container
        self._folder = folder = HostFolder(os.path.realpath(launch.folder))
        os.environ.update(launch.env)
        self._backlog = Backlog(folder.lease / "backlog", launch.channel)
        self._report = self._backlog.report
        self._host = SelfRelease(launch.controls)
        self._bill = Bill(folder, launch.controls, launch.allowance) if launch.controls and launch.allowance else None
        self._stores: dict[str, Store] = {}
        self._agent: subprocess.Popen[bytes] | None = None
        self._spare: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._deleted = launch.channel.seen
        self._has_run_a_job = False
        """So its packages are installed, and work on its GPU."""

    def live(self) -> int:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, self._pass_on)
        if self._bill:
            supervised("keeping the watchdog", self._bill.keep_watchdog, _say, threading.Event())
            while "FACEJOB_WATCHDOG" not in os.environ:  # Agents that inherit this start none of their own.
                time.sleep(0.01)
        self._spare = self._start_agent()
        try:
            why = self._report.closed or self._work()
        except Exception as error:
            if not isinstance(error, _Held | FacejobError):
                _say(traceback.format_exc())
            if self._folder.start.exists() and self._ended() != "sealed":
                if not self._stopping.is_set():
                    self._host.park(_say)
                return Exit.HELD
            if self._report.serving and self._ended() != "sealed":
                self._take_back_turn()
            why = f"its host could not go on: {error}"
        if self._stopping.is_set() and self._bill:  # The provider may start us again.
            return 128 + signal.SIGTERM
        return self._close(why)

    def _pass_on(self, number: int, _: object) -> None:
        self._stopping.set()
        if self._agent:
            self._agent.send_signal(number)

    def _work(self) -> str:
        """Returns why the host closes."""
        backlog, report = self._backlog, self._report
        if report.serving:
            was_held = self._ended() == "held"
            if why := self._serve(backlog.launch_of(report.serving)) or ("its host was parked" if was_held else None):
                return why
        while not (why := self._wait_for_run()):
            launch = backlog.launch_of(backlog.waiting[0])
            if self._is_withdrawn(launch):
                backlog.pass_over(launch.spec.run_id)
                self._tell()
            elif why := self._begin(launch) or self._serve(launch):
                break
        return why

    def _wait_for_run(self) -> str | None:
        backlog, report, pace = self._backlog, self._report, self._records.store.pace
        until = report.kept_until if report.turns else self._now() + _FIRST_LETTER_SECONDS
        for poll in itertools.count():
            self._collect()
            if self._stopping.is_set():
                return "its host was shut down"
            if backlog.waiting:
                break
            if self._now() >= until or (report.passed and not report.turns):
                return "its host had nothing more to do"
            if poll % _CONTROL_EVERY == _CONTROL_EVERY - 1 and self._is_told_to_close():
                return "its host was released on request"
            self._stopping.wait(_IDLE_POLL * pace)
        return None

    def _begin(self, launch: Launch) -> str | None:
        """Say so, then listen. A client that closes the lease, then finds no turn, knows that none will come."""
        backlog, report, spec = self._backlog, self._report, launch.spec
        if report.turns and (why := self._fit_in(launch)):
            return why
        if launch.allowance and self._first.allowance:
            launch.allowance.started_at = max(launch.allowance.started_at, self._first.allowance.started_at)
        self._clear()
        backlog.put(launch)
        backlog.waiting.remove(spec.run_id)
        report.turns.append(Turn(run_id=spec.run_id, began_at=self._now(), keep=spec.keep))
        try:
            self._tell()
            if not self._is_told_to_close():
                return None
        except FacejobError:
            self._take_back_turn()
            raise
        self._take_back_turn()
        return "its host was released on request"

    def _take_back_turn(self) -> None:
        self._backlog.waiting.insert(0, self._report.turns.pop().run_id)

    def _fit_in(self, launch: Launch) -> str | None:
        """Its allowance starts anew, under the same cap. A sweep's cell begins only if all of it fits."""
        spec, allowance, bill = launch.spec, launch.allowance, self._bill
        if not (allowance and bill and self._first.allowance):
            return None
        now = max(bill.now(), bill.allowance.started_at + 0.001)
        used = max(0, now - max(allowance.started_at, self._first.allowance.started_at))
        used += allowance.traffic_seconds(bill.traffic()) if spec.sweep else 0
        if capped := allowance.capped:
            allowance.capped = Span(stop=capped.stop - used, end=capped.end - used)
            if spec.sweep and allowance.capped.stop < (spec.timeout or 0):
                return "what was left of its host's part of --max-cost would not pay for its timeout"
        allowance.started_at = now
        accesses = *launch.stores, *launch.input_access.values()
        expiry = min((a.credentials.expires_at or math.inf for a in accesses if a.credentials), default=math.inf)
        # Credentials too short for any cell are renewed early in their life, so half of it shows that they still are.
        lifetime = (self._first.credentials_expire_at or math.inf) - self._first.allowance.started_at
        if spec.sweep and expiry < now + min((spec.timeout or 0) + spec.reserved_seconds, lifetime / 2):
            return "its host's credentials would not have lasted"
        return None

    def _serve(self, launch: Launch) -> str | None:
        """Until the run is sealed. Returns why the host can't go on."""
        if launch.controls:
            launch.controls.release = []
        launch.channel, launch.folder = self._backlog.channel.model_copy(), self._first.folder
        launch.python = self._first.python
        launch.install = None if self._has_run_a_job else self._first.install
        if self._has_run_a_job:
            launch.env[SKIP_KERNEL] = "off"
        if self._bill and launch.allowance and launch.allowance.started_at > self._bill.allowance.started_at:
            self._bill.allow(launch.allowance)
        for _ in range(_MOST_AGENTS):
            code = self._run_agent(launch)
            if (ended := self._ended()) == "sealed":
                self._end_turn(launch)
                return None
            if ended.startswith("refused "):
                self._take_back_turn()
                _say(ended.replace(" ", ": ", 1))
                return f"its host failed a check: {ended.removeprefix('refused ')}"
            if code == Exit.HELD or self._stopping.is_set():
                break
        raise _Held("its agent kept failing")

    def _run_agent(self, launch: Launch) -> int:
        agent = self._agent = self._spare if self._spare and self._spare.poll() is None else self._start_agent()
        assert agent.stdin
        with suppress(BrokenPipeError), agent.stdin:
            agent.stdin.write(launch.encode().encode())
        self._spare, polls = None, itertools.count(1)
        while True:
            with suppress(subprocess.TimeoutExpired):
                return agent.wait(_BUSY_POLL * self._records.store.pace if self._spare else 1)
            if not self._spare and (self._backlog.waiting or launch.spec.keep or self._report.kept_until):
                self._spare = self._start_agent()
            with suppress(FacejobError, OSError):
                if self._backlog.waiting or not next(polls) % _RENEWAL_EVERY:
                    self._collect(seconds=0)

    def _start_agent(self) -> "subprocess.Popen[bytes]":
        """It imports what it needs while it waits for its launch."""
        ourselves = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        mode = ["--stdin", scheme_of(self._first.stores[0].url), *["--in-container"] * self._in_container]
        return subprocess.Popen([sys.executable, *ourselves, *mode], stdin=subprocess.PIPE)

    def _end_turn(self, launch: Launch) -> None:
        backlog, turn, now = self._backlog, self._report.turns[-1], self._now()
        turn.ended_at, turn.traffic_gb = now, self._traffic()
        self._agent = None
        self._has_run_a_job |= self._folder.start.exists()
        keep_inputs(self._folder.inputs, self._folder.kept_inputs)
        with suppress(OSError):
            backlog.save()
            (self._folder.lease / "last.json").write_bytes(launch.spec.to_bytes())
        backlog.forget(turn.run_id)
        if backlog.waiting:
            return
        if (idle := self._report.kept_until - now) > 0:
            if self._bill:
                span = Span(stop=idle, end=idle + _CLOSING_SECONDS)
                self._bill.allow(Allowance(started_at=now, boot_limit=idle, quoted=span))
            self._spare = self._spare or self._start_agent()
            with suppress(OSError):
                offer_environment(self._folder, launch)
            with suppress(FacejobError):
                self._tell()

    def _clear(self) -> None:
        """A failed run's folder stays until now, for a shell to look at."""
        last = self._folder.lease / "last.json"
        if not self._report.turns:
            return
        withdraw_environment()
        spec = Spec.parse(last.read_bytes(), str(last)) if last.exists() else self._first.spec
        clear(self._folder, spec, in_container=self._in_container)
        # The lease's key is on this host, so the last run's secrets must leave the store too.
        channel = self._backlog.channel
        if opened := range(self._deleted + 1, channel.seen + 1):
            self._records.store.delete([box_key(channel.lease_id, number) for number in opened])
            self._deleted = channel.seen

    def _close(self, why: str) -> int:
        self._report.closed, self._agent = why, None
        for run_id in list(self._backlog.waiting):
            self._backlog.pass_over(run_id)
        if self._spare:
            self._spare.kill()

        def tell() -> None:
            with suppress(FacejobError, OSError):
                self._tell(seconds=2)

        tell()
        self._backlog.drop_secrets()
        refused = self._ended().startswith("refused ")
        self._host.release(tell)
        if not refused:
            clear(self._folder, self._first.spec, in_container=False)
            shutil.rmtree(self._folder.kept_inputs, ignore_errors=True)
        return Exit.USAGE if refused else Exit.SUCCEEDED

    def _collect(self, seconds: float = 5) -> None:
        store, backlog, passed = self._records.store, self._backlog, len(self._report.passed)
        store.retry_budget.reset(seconds)
        with suppress(FacejobError):
            for letter in collect(store, backlog.channel):
                backlog.take(letter)
        if len(self._report.passed) > passed:
            self._tell(seconds)

    def _tell(self, seconds: float = _STORE_SECONDS) -> None:
        self._report.at, self._report.traffic_gb = self._now(), self._traffic()
        self._backlog.save()
        self._records.store.retry_budget.reset(seconds)
        self._records.write(self._report)

    def _is_told_to_close(self) -> bool:
        self._records.store.retry_budget.reset(_STORE_SECONDS)
        return (self._records.read(RunControl) or RunControl()).cancel

    def _is_withdrawn(self, launch: Launch) -> bool:
        """It was cancelled or removed while it waited. If the store can't tell, its agent will find out."""
        with suppress(FacejobError):
            if launch.spec.sweep:
                records = run_records(self._open(launch.stores[0]), launch.spec.run_id)
                return bool(records.read(Result) or not records.read(Spec))
        return False

    @property
    def _records(self) -> Records:
        channel = self._backlog.channel
        return lease_records(self._open(channel.access or self._first.stores[0]), channel.lease_id)

    def _open(self, access: Access) -> Store:
        if (name := access.model_dump_json()) not in self._stores:
            self._stores[name] = open_store(access.url, access.credentials)
        return self._stores[name]

    def _ended(self) -> str:
        with suppress(OSError):
            return self._folder.ended.read_text()
        return ""

    def _now(self) -> float:
        return self._bill.now() if self._bill else time.time()

    def _traffic(self) -> tuple[float, float]:
        return self._bill.traffic() if self._bill else (0, 0)


def _say(text: str) -> None:
    os.write(2, os.fsencode(f"facejob: {text}\n"))
