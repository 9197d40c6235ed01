"""When the job must stop, and how long the host may go on billing."""

import math
import os
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from facejob.base.units import duration, usd
from facejob.records.launch import HOST_ENDS_AT, Launch
from facejob.records.progress import Outcome
from facejob.records.spec import SAVE_SECONDS, RunControl

if TYPE_CHECKING:
    from facejob.agent.job.bill import Bill

_PARKING_SECONDS = 20


@dataclass(frozen=True)
class Stop:
    status: Outcome
    reason: str
    interrupted: bool = False


class Limits:
    """They count elapsed time, so a clock that is wrong or is set meanwhile changes nothing."""

    def __init__(self, launch: Launch, bill: "Bill | None" = None) -> None:
        self._launch, self.bill, self._timeout = launch, bill, launch.spec.timeout or math.inf
        self._obeyed = RunControl().precedence
        self._cancelled = self.host_is_closing = False
        self.job_started_at = self._job_began = math.inf
        self.bytes_waiting, self._first_expiry = 0, launch.credentials_expire_at or 0
        self.node_loss: Stop | None = None
        self.node_failure: Stop | None = None
        ends_at = float(os.environ.pop(HOST_ENDS_AT, "") or math.inf)
        self._warn_at = ends_at - min(launch.spec.grace + SAVE_SECONDS, (ends_at - time.time()) / 3)

    def start_job(self, started_at: float) -> None:
        self.job_started_at, self._job_began = started_at, time.monotonic() - max(0, time.time() - started_at)

    def obey(self, control: RunControl | None) -> None:
        if not control:
            return
        self._cancelled |= control.cancel
        if control.timeout and control.precedence > self._obeyed:
            self._timeout, self._obeyed = control.timeout, control.precedence
            if self.bill:
                self.bill.allow(self.bill.allowance.with_timeout(control.timeout))

    def stop(self) -> Stop | None:
        bill = self.bill
        if self._cancelled:
            return Stop("cancelled", "cancelled on request")
        if stop := self._interruption() or self.node_failure:
            return stop
        if bill and bill.is_past_capped_stop(self.bytes_waiting):
            return Stop("timed_out", f"stopped in time to stay under {usd(self._launch.spec.max_cost or 0)}")
        if bill and bill.now() >= self._last_moment_to_save:
            return Stop("timed_out", "stopped in time to save, since its store credentials were not renewed")
        # A slow start eats into the timeout once it has used up the time quoted for it.
        if time.monotonic() >= self._job_began + self._timeout or (bill and bill.is_past_quoted_stop()):
            return Stop("timed_out", f"the timeout of {duration(self._timeout)} was reached")
        if time.time() >= self._warn_at:  # The scheduler goes by the wall clock.
            return Stop("failed", "the allocation's time limit is near", interrupted=True)
        return None

    @property
    def _last_moment_to_save(self) -> float:
        expiry, allowance = self._launch.credentials_expire_at, self._launch.allowance
        if not (expiry and allowance):
            return math.inf
        return expiry - min(self._launch.spec.grace + SAVE_SECONDS, (self._first_expiry - allowance.started_at) / 4)

    def cause_of(self, stop: Stop | None) -> Stop | None:
        """Once the job has exited. A scheduler signals it along with us, and a lost node takes the others down."""
        if stop and (stop.interrupted or stop.status != "failed"):
            return stop
        return self._interruption() or self.node_failure or stop

    def _interruption(self) -> Stop | None:
        if self.host_is_closing:
            return Stop("failed", "the host was shut down while the job ran", interrupted=True)
        return self.node_loss

    def saving_deadline(self) -> float:
        """By this host's clock. It leaves the agent time to park the host itself, before the watchdog does."""
        if not self.bill:
            return math.inf
        left = self.bill.seconds_left()
        return time.time() + left - min(_PARKING_SECONDS, left / 5)
