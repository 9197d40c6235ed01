"""A host that serves one run after another: a kept one, or one of a sweep's. Times are by the client's clock."""

from facejob.records.base import Model, Record, RunId


class Turn(Model):
    run_id: RunId
    began_at: float
    ended_at: float | None = None
    """When its run was sealed."""
    keep: float = 0
    traffic_gb: tuple[float, float] = (0, 0)
    """The host's in all, by its end."""

    @property
    def kept_until(self) -> float:
        return self.ended_at + self.keep if self.ended_at and self.keep else 0


class HostReport(Record):
    """The host writes it before each turn, and then reads the lease's control."""

    at: float = 0
    turns: list[Turn] = []
    passed: dict[RunId, str] = {}
    """Runs that it will never start, each with proof that this is the host's own word."""
    closed: str | None = None
    """Why it takes no more runs. It holds nothing then."""
    traffic_gb: tuple[float, float] = (0, 0)

    @property
    def serving(self) -> str | None:
        return self.turns[-1].run_id if self.turns and not self.turns[-1].ended_at else None

    @property
    def kept_until(self) -> float:
        """A later run never shortens what an earlier one asked for."""
        return max((turn.kept_until for turn in self.turns), default=0)


class Sharing(Model):
    """The client's side of such a lease."""

    store: str
    """Where its channel and its host's report are."""
    fit: str
    """A digest of all that a later run must have in common with the first."""
    mounts: list[str] = []
    disk_gb: int | None = None
    longest_keep: float = 0
    limit: float | None = None
    """Its part of a sweep's --max-cost."""
    closing: bool = False
    """It was told to start nothing more."""
    report: HostReport = HostReport()
    """As far as it is believed."""
