"""Where a run stands."""

from dataclasses import dataclass

from facejob.providers.protocol import Host
from facejob.records.hosts import Teardown
from facejob.records.progress import LIVE, Heartbeat, Result, Status
from facejob.store.layout import Records


@dataclass
class RunState:
    status: Status
    reason: str = ""
    teardown: Teardown = "pending"
    heartbeat: Heartbeat | None = None
    host: Host | None = None
    result: Result | None = None
    records: Records | None = None
    """The store that has the result."""
    trouble: str | None = None
    """What could not be asked."""

    @property
    def is_live(self) -> bool:
        return self.status in LIVE
