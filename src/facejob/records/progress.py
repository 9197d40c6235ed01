"""What the agent reports: heartbeats while it lives, and one result."""

from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from facejob.records.base import Model, Record, or_else
from facejob.records.manifest import MANIFEST_PATTERN

Outcome = Literal["succeeded", "failed", "timed_out", "cancelled"]
Status = Literal["queued", "starting", "running", "saving", "held", "lost"] | Outcome
Phase = Literal["queued", "starting", "running", "saving", "held"]
LIVE = ("queued", "starting", "running", "saving")


class GpuUse(Model):
    name: str
    percent: float
    memory_mb: float


def quiet_beat_seconds(pace: float) -> float:
    """How often a run with no news beats, in a store of that pace."""
    return min(15 * pace, 75)


class Heartbeat(Record):
    status: Annotated[Phase, or_else(Phase, "running")] = "starting"
    accepted: bool = False
    """The host has passed its checks."""
    at: float = 0
    detail: str = ""
    started_at: float
    job_started_at: float | None = None
    job_ended_at: float | None = None
    exit_code: int | None = None
    metrics: dict[str, Any] = {}
    """The latest value of each."""
    bytes_sent: int = 0
    bytes_waiting: int = 0
    point_at: float | None = None
    """When the newest stored restore point was saved, by the host's clock."""
    behind: str | None = None
    """Why saving has fallen behind the job."""
    gpus: list[GpuUse] = []
    gpu_idle_seconds: float = 0
    proving_gpu: bool = False
    """It is still to run a kernel in the job's Python, and may yet be refused."""
    restarts: dict[str, Any] = {}
    """Of a spot run: whether its restarts made progress, up to the job that runs now."""
    refused: bool = False
    """The host failed a check, for the reason in `detail`."""
    clock_ahead: float = 0
    """How far a rented host's clock is ahead of the client's."""
    stopped_at: float | None = None
    """When a rented host that has been started again last ran before that, by the client's clock."""
    traffic_gb: tuple[float, float] = (0, 0)
    """In and out, over a rented host's whole life."""


class Rendezvous(Record):
    """Where node 0 waits for the other nodes. It is deleted once they have come."""

    address: str
    port: int


class Ending(Record):
    """How the job ended. It is kept on the host, so that a restarted agent only saves."""

    status: Annotated[Outcome, or_else(Outcome, "failed")]
    reason: str
    exit_code: int | None = None
    """The job's own. A death by signal N is 128 + N."""
    interrupted: bool = False
    """The host, not the job, was at fault, so --retries applies."""
    started_at: float
    job_started_at: float | None = None
    job_ended_at: float
    packages: dict[str, str] = {}
    input_digests: dict[str, str] = {}
    notes: list[str] = []


class Result(Ending):
    """Written last. It names a manifest that is already stored."""

    manifest: Annotated[str, StringConstraints(pattern=f"^{MANIFEST_PATTERN}$")]
    file_count: int
    metrics: dict[str, Any] = {}
    metric_sources: dict[str, str] = {}
    missing_outputs: list[str] = []
    hold_seconds: float = 0
    sealed_at: float
    traffic_gb: tuple[float, float] = (0, 0)
    """As in a heartbeat, of which the last may never arrive."""
