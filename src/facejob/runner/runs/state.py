"""Where a run stands."""

from dataclasses import dataclass, field

from facejob.providers.protocol import Host
from facejob.records.hosts import Lease, Teardown
from facejob.records.manifest import Manifest
from facejob.records.progress import LIVE, Heartbeat, Result, Status
from facejob.store.layout import Records


@dataclass
class RunState:
    status: Status
    reason: str = ""
    teardown: Teardown = "pending"
    lease: Lease = field(default_factory=Lease)
    """With what was just seen, which the ledger may not have yet."""
    heartbeat: Heartbeat | None = None
    host: Host | None = None
    result: Result | None = None
    records: Records | None = None
    """The store that has the result."""
    manifest: Manifest | None = None
    """The result's, if it was read just now."""
    trouble: str | None = None
    """What could not be asked."""
    to_do: str | None = None
    """What is waiting for a command that acts."""
    is_outbid: bool = False
    needs_new_host: bool = False
    """It was outbid, and its host has been waited for long enough."""

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def lost_its_host(self) -> bool:
        interrupted = bool(self.result and self.result.interrupted)
        return self.status == "lost" or (self.teardown in ("confirmed", "kept") and interrupted)
