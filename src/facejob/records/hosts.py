"""Leases: the hosts that we pay for or hold. The client writes these."""

import math
from typing import Annotated, Literal

from facejob.records.allowance import Allowance
from facejob.records.base import Model, Record, RunId, or_else
from facejob.records.sharing import Sharing

Teardown = Literal["pending", "confirmed", "parked", "kept"]
"""A run's host is `kept` while it is there for other runs. A lease never is."""


class Offer(Model):
    provider: str
    id: str = ""
    gpu: str = ""
    gpu_count: int = 0
    gpu_memory_gb: float = 0
    compute_capability: int | None = None
    """In hundredths."""
    usd_per_hour: float = 0
    """For the whole host, with its disk."""
    parked_usd_per_day: float = 0
    usd_per_gb_moved: float = 0
    """The dearer way."""
    usd_per_gb_in_and_out: tuple[float, float] | None = None
    spot: bool = False
    bid_usd_per_hour: float | None = None
    """Of a spot offer: its rate without the disk."""
    on_demand_usd_per_hour: float | None = None
    """Of a spot offer: the cheapest like it that can't be outbid."""
    ends_at: float | None = None
    """When the provider stops the host for good."""
    boot_seconds: float = 0
    """An estimate, for ranking."""
    listed_on: str | None = None
    """The date of a list price. None for a live one."""

    @property
    def usd_per_gb(self) -> tuple[float, float]:
        return self.usd_per_gb_in_and_out or (self.usd_per_gb_moved, self.usd_per_gb_moved)


class Attempt(Model):
    offer: Offer
    created_at: float
    host_id: str | None = None
    ended_at: float | None = None
    failure: str | None = None
    """Why this host never ran the job."""
    log_tail: list[str] = []
    """Of a host that never ran the job."""
    parked_at: float | None = None
    woken_at: float | None = None
    billed_usd: float | None = None
    """The provider's own figure."""
    allowance: Allowance | None = None
    renew_at: float | None = None
    """When its credentials are next to be renewed, if they don't outlast it."""
    reached: float | None = None
    """Set when a spot host is given up: how many seconds of the run's training its disk may have."""
    has_watchdog: bool = False
    """Its agent was heard, so the host enforces its own deadline."""
    lingers: bool = False
    """It was last seen billing with nothing left to run."""
    seen_billing_at: float | None = None
    seen_stopped_at: float = 0
    """When it was first found not billing after that, by a command that could not yet act on it."""
    first_parked_at: float | None = None
    earlier_parked_seconds: float = 0
    clock_ahead: float = 0
    traffic_gb: tuple[float, float] = (0, 0)

    @property
    def deadline(self) -> float:
        allowance = self.allowance
        return allowance.deadline(allowance.traffic_seconds(self.traffic_gb)) if allowance else math.inf

    @property
    def traffic_usd(self) -> float:
        return sum(gb * price for gb, price in zip(self.traffic_gb, self.offer.usd_per_gb, strict=True))

    @property
    def is_parked(self) -> bool:
        return bool(self.parked_at and self.parked_at > (self.woken_at or 0))

    def mark_parked(self, at: float) -> None:
        if self.parked_at and self.woken_at:
            self.earlier_parked_seconds += self.woken_at - self.parked_at
        self.first_parked_at = self.first_parked_at or self.parked_at or at
        self.parked_at = max(at, (self.woken_at or 0) + 0.001)

    def parked_seconds(self, now: float) -> float:
        until = (self.ended_at or now) if self.is_parked else self.woken_at or 0
        return self.earlier_parked_seconds + (max(0, until - self.parked_at) if self.parked_at else 0)

    def billed_seconds(self, now: float) -> float:
        """At the full rate."""
        return max(0, (self.ended_at or now) - self.created_at - self.parked_seconds(now))


class Lease(Record):
    """It has its own cost and teardown. Only its last attempt may still have a host."""

    lease_id: RunId | Literal[""] = ""
    """That of its run, unless it is shared."""
    run_ids: list[RunId] = []
    attempts: list[Attempt] = []
    teardown: Annotated[Teardown, or_else(Teardown, "pending")] = "pending"
    confirmed_at: float | None = None
    longest_timeout: float | None = None
    """What the host's credentials and the provider's own timer leave room for."""
    sharing: Sharing | None = None

    @property
    def attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def is_given_up(self) -> bool:
        return bool(self.attempt and self.attempt.reached is not None)

    @property
    def was_paid_for(self) -> bool:
        return any(attempt.host_id and attempt.offer.usd_per_hour for attempt in self.attempts)

    def mark_gone(self, now: float, ended_at: float | None = None) -> None:
        self.teardown, self.confirmed_at = "confirmed", now
        if self.attempt and not self.attempt.ended_at:
            self.attempt.ended_at = ended_at or now


class Hosts(Lease):
    """A run's copy of its lease in the store, for other machines."""

    none_found: bool = False
    recovered_to: list[str] = []
    """Stores that `recover` was pointed at."""

    def lease_of(self, run_id: str) -> Lease:
        """A run in format 1 was its own lease."""
        fields = {name: getattr(self, name) for name in Lease.model_fields}
        return Lease(**fields | {"lease_id": self.lease_id or run_id, "run_ids": self.run_ids or [run_id]})


class Publication(Model):
    repo: str
    commit: str
    url: str
    at: float
    files: list[str]


class Publications(Record):
    commits: list[Publication] = []
