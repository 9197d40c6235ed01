"""How long a rented host may bill."""

import math

from facejob.records.base import Model, Record


class Span(Model):
    """Seconds from the allowance's start."""

    stop: float
    """The job is told to stop."""
    end: float
    """The host is parked or released."""


class Allowance(Record):
    """The agent, the watchdog and the client each enforce it."""

    started_at: float
    """By the client's clock, as is every time here."""
    boot_limit: float
    """By then the agent must be up."""
    timeout: float | None = None
    """The job's, if `runs extend` may move it."""
    quoted: Span
    capped: Span | None = None
    """By --max-cost. Traffic uses it up too."""
    seconds_per_gb: tuple[float, float] = (0, 0)
    """The time on this host that costs as much as a GB in, and a GB out."""
    clock_offset: float = 0
    """How far the provider's clock is ahead of the client's."""

    def deadline(self, traffic_seconds: float = 0) -> float:
        return self.started_at + min(self.quoted.end, self.capped.end - traffic_seconds if self.capped else math.inf)

    def traffic_seconds(self, gb: tuple[float, float]) -> float:
        return sum(moved * price for moved, price in zip(gb, self.seconds_per_gb, strict=True))

    def with_timeout(self, timeout: float) -> "Allowance":
        """The cap stays."""
        if not self.timeout:
            return self
        more = timeout - self.timeout
        quoted = Span(stop=self.quoted.stop + more, end=self.quoted.end + more)
        return self.model_copy(update={"quoted": quoted, "timeout": timeout})
