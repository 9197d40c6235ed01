"""When the job must stop, and how long the host may go on billing."""

import math
import time
from dataclasses import dataclass

from facejob.base.units import duration, usd
from facejob.records.launch import Launch
from facejob.records.progress import Outcome
from facejob.records.spec import RunControl

_PARKING_SECONDS = 20


@dataclass(frozen=True)
class Stop:
    status: Outcome
    reason: str
    interrupted: bool = False


class Limits:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._timeout = launch, launch.spec.timeout or math.inf
        self._cancelled = self.host_is_closing = False
        self.job_started_at = math.inf

    def obey(self, control: RunControl | None) -> None:
        if control:
            self._cancelled |= control.cancel
            self._timeout = control.timeout or self._timeout

    def stop(self) -> Stop | None:
        now = time.time()
        if self._cancelled:
            return Stop("cancelled", "cancelled on request")
        if self.host_is_closing:
            return Stop("failed", "the host was shut down while the job ran", interrupted=True)
        if now >= self._cost_deadline():
            return Stop("timed_out", f"stopped in time to stay under {usd(self._launch.spec.max_cost or 0)}")
        if now >= min(self.job_started_at + self._timeout, self._quoted_deadline()):
            return Stop("timed_out", f"the timeout of {duration(self._timeout)} was reached")
        return None

    def saving_deadline(self) -> float:
        """After this, a host that is still saving is parked."""
        latest_stop = min(self._cost_deadline(), self._quoted_deadline())
        return latest_stop + self._launch.spec.reserved_seconds - _PARKING_SECONDS

    def _quoted_deadline(self) -> float:
        """A slow start eats into the timeout once it has used up the time quoted for it."""
        return (self._launch.boot_started_at or math.inf) + self._launch.boot_limit + self._timeout

    def _cost_deadline(self) -> float:
        launch = self._launch
        if launch.budget_seconds is None or launch.boot_started_at is None:
            return math.inf
        return launch.boot_started_at + launch.budget_seconds - launch.spec.reserved_seconds
