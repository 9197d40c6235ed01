"""Waiting for a run to end."""

import time
from contextlib import nullcontext, suppress
from weakref import WeakSet

from facejob.base.errors import FacejobError, HeldError
from facejob.base.units import duration, usd
from facejob.runner.hosts.recover import wake
from facejob.runner.hosts.sight import keeping_sight_of_host
from facejob.runner.hosts.spot import release_given_up
from facejob.runner.hosts.steps import Step, rescue_step
from facejob.runner.hosts.teardown import TEARDOWN_POLLS, settle
from facejob.runner.reporter import Reporter
from facejob.runner.runs.logs import LogReader
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.retry import ServiceError

_SILENT_STORE_SECONDS = 120
_LONGEST_REST = 60
"""Between the looks of a driver that nobody watches, at a job that has run for long."""
_told_of_cancelling = WeakSet[Reporter]()


def follow(run: Run, *, cancellable: bool = False, logs: bool = True, unwatched: bool = False) -> RunState:
    """Until the run has ended and its host is gone or parked, or teardown has been tried for long enough."""
    return _Follower(run, cancellable, logs and run.client.reporter.wants_logs, acts=True).follow(unwatched)


def watch(run: Run) -> RunState:
    """Show the log until the job is over, and change nothing."""
    return _Follower(run, cancellable=False, logs=True, acts=False).follow()


class _Follower:
    def __init__(self, run: Run, cancellable: bool, logs: bool, *, acts: bool) -> None:
        self._acts = acts
        self._run, self._cancellable, self._reporter = run, cancellable, run.client.reporter
        self._logs = LogReader(run) if logs else None
        self._since: dict[str, float] = {}
        self._told: set[str] = set()
        self._woken = False
        provider, store = run.provider, run.primary.store
        self._host_pace = provider.pace if provider else store.pace
        # Through a store, the log is read more often than the provider is asked.
        self._tick = self._host_pace if run.host_files else min(store.pace / 2, self._host_pace)
        self._pace = self._tick if run.host_files else max(store.pace, self._host_pace)

    def follow(self, unwatched: bool = False) -> RunState:
        with keeping_sight_of_host(self._run) if self._acts and not unwatched else nullcontext():
            return self._follow(unwatched)

    def _follow(self, unwatched: bool) -> RunState:
        look_again_at = rest = 0.0
        while True:
            self._cancel_if_asked()
            self._show_logs(None)
            if time.monotonic() >= look_again_at:
                state = settle(self._run) if self._acts else look_at(self._run)
                self._reporter.state(self._run.id, state)
                if self._is_over(state):
                    self._show_logs(state)
                    return state
                if unwatched:
                    steady = state.status in ("queued", "running")
                    rest = min(self._lasted("steady", steady) / 10, _LONGEST_REST)
                look_again_at = time.monotonic() + max(self._pace, rest) - self._tick / 2
                if not self._run.ours:
                    self._run.reload()
            time.sleep(max(self._tick, min(rest, 0.5)))

    def _cancel_if_asked(self) -> None:
        if self._cancellable and self._reporter.cancelled.is_set():
            if self._reporter not in _told_of_cancelling:
                _told_of_cancelling.add(self._reporter)
                self._tell("cancelling: the outputs are saved first. Ctrl-C again only stops waiting.")
            with suppress(ServiceError):
                self._run.control(cancel=True)
                self._cancellable = False

    def _show_logs(self, state: RunState | None) -> None:
        with suppress(ServiceError):
            for data in self._logs.read(state) if self._logs else ():
                self._reporter.log(data)

    def _is_over(self, state: RunState) -> bool:
        run, host = self._run, state.host
        if state.trouble:
            self._tell(state.trouble)
        silence = self._lasted("silence", bool(state.trouble and not host and run.provider))
        if silence > _SILENT_STORE_SECONDS and not run.traits.rents:
            raise HeldError(f"{state.trouble} Once it answers, see `facejob runs show {run.id}`.")
        if self._acts and self._rescue(state):
            return False
        if self._acts and run.spec.earlier_tries:
            release_given_up(run, state, goes_on=True)
        if state.is_outbid:
            if not (self._acts and state.needs_new_host):  # The driver says what it does about that.
                self._tell(f"{state.reason}.")
            return self._acts and (state.needs_new_host or (run.ours and self._reporter.cancelled.is_set()))
        if state.is_live:
            self._mention_idleness(state)
            if state.to_do and not self._acts:
                self._tell(f"{state.to_do}. Run `facejob runs wait {run.id}`.")
                return True
            return False
        if self._acts and state.teardown == "pending" and run.provider:
            return self._lasted("teardown", True) > (TEARDOWN_POLLS * self._host_pace if run.traits.rents else 60)
        return True

    def _rescue(self, state: RunState) -> bool:
        """True if a new agent was started."""
        run, host, attempt = self._run, state.host, state.lease.attempt
        unparked = state.status == "held" and state.teardown == "pending"
        step = rescue_step(
            state,
            woken_before=self._woken,
            polls_failed=self._lasted("failed", bool(host and host.state == "failed")) / self._host_pace,
            polls_unparked=self._lasted("unparked", unparked) / self._host_pace,
        )
        with suppress(FacejobError):
            if step is Step.WAKE:
                self._woken = True
                self._tell("the agent died. A new one is saving what is on the host.")
                wake(run, None)
                return True
            if step is Step.PARK and host and run.provider:
                if unparked and attempt:
                    self._tell(f"the host is not parked, and bills {usd(attempt.offer.usd_per_hour)} an hour.")
                run.provider.park(host)
        return False

    def _mention_idleness(self, state: RunState) -> None:
        heartbeat = state.heartbeat
        if heartbeat and heartbeat.gpu_idle_seconds > 120:
            self._tell("the GPU has been idle for two minutes. Is the job training on the CPU?")
        if heartbeat and time.time() - heartbeat.at > (limit := 60 * self._run.primary.store.pace + 60):
            self._tell(f"the host has been silent for more than {duration(limit)}.")

    def _lasted(self, condition: str, holds: bool) -> float:
        if not holds:
            self._since.pop(condition, None)
            return 0
        return time.monotonic() - self._since.setdefault(condition, time.monotonic())

    def _tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._reporter.note(text)
