"""The hosts that were asked for on a run's behalf. The client writes this."""

from typing import Annotated, Literal

from facejob.records.base import Model, Record, or_else

Teardown = Literal["pending", "confirmed", "parked"]


class Offer(Model):
    provider: str
    id: str = ""
    gpu: str = ""
    gpu_count: int = 0
    gpu_memory_gb: float = 0
    usd_per_hour: float = 0
    """For the whole host, with its disk."""
    parked_usd_per_day: float = 0
    usd_per_gb_moved: float = 0
    boot_seconds: float = 0
    """An estimate, for ranking."""
    listed_on: str | None = None
    """The date of a list price. None for a live one."""


class Attempt(Model):
    offer: Offer
    created_at: float
    host_id: str | None = None
    ended_at: float | None = None
    failure: str | None = None
    """Why this host never ran the job."""
    parked_at: float | None = None
    woken_at: float | None = None
    billed_usd: float | None = None
    """The provider's own figure."""


class Hosts(Record):
    attempts: list[Attempt] = []
    teardown: Annotated[Teardown, or_else(Teardown, "pending")] = "pending"
    confirmed_at: float | None = None
    longest_timeout: float | None = None
    """What the host's credentials and the provider's own timer leave room for."""
    none_found: bool = False
    recovered_to: list[str] = []
    """Stores that `recover` was pointed at."""


class Publication(Model):
    repo: str
    commit: str
    url: str
    at: float
    files: list[str]


class Publications(Record):
    commits: list[Publication] = []
