"""What a run came to. It is put together from the other records whenever it is asked for."""

from dataclasses import dataclass
from typing import Any

from facejob.base.errors import Exit
from facejob.records.base import Model, Record
from facejob.records.hosts import Offer, Publication, Teardown
from facejob.records.progress import LIVE, Status
from facejob.records.spec import Code, Input


class Verdict(Model):
    gate: str
    passed: bool
    value: float | None = None
    threshold: float
    detail: str


@dataclass(slots=True)
class Artifact:
    path: str
    size: int
    sha256: str
    version: int
    complete: bool
    inherited: bool
    store: str
    key: str
    offset: int | None
    deleted: bool
    """By the job. It is kept for an older restore point."""


class RestorePoint(Model):
    saved_at: str
    age_seconds: float
    """Now, or when the job ended. That much work would be done again."""
    files: int
    size: int


class CostLine(Model):
    item: str
    seconds: float
    usd_per_hour: float
    usd: float


class Cost(Model):
    total_usd: float
    """Our estimate: the sum of the lines."""
    lines: list[CostLine]
    provider_usd: float | None = None
    """The provider's own figure, once it has one."""


class Failure(Model):
    error: str
    exit: Exit


class Receipt(Record):
    run_id: str
    name: str | None
    tags: list[str]
    note: str | None
    user: str | None
    job: str
    command: list[str]
    args: list[str]
    status: Status
    reason: str
    exit_code: int | None
    """The job's own."""
    sample: bool
    params: dict[str, Any]
    metrics: dict[str, Any]
    metric_sources: dict[str, str] = {}
    """The file that each metric came from."""
    gates: list[Verdict]
    artifacts: list[Artifact]
    restore_point: RestorePoint | None
    saving_behind: str | None
    """Why the job had newer saves than the store."""
    missing_outputs: list[str]
    notes: list[str]
    store: str
    provider: str
    host: Offer | None
    no_host: bool
    teardown: Teardown
    teardown_confirmed_at: str | None
    lease_id: str | None = None
    kept_until: str | None = None
    created_at: str
    phases: dict[str, float]
    """Seconds of boot, run, save and hold."""
    cost: Cost
    code: Code
    image: str | None
    image_digest: str | None
    inputs: list[Input]
    packages: dict[str, str]
    resumed_from: str | None
    rerun_of: str | None = None
    earlier_tries: list[str]
    sweep_id: str | None
    published: list[Publication]
    publish_failure: Failure | None = None
    """Why this command could not publish the run, as it was asked to."""

    @property
    def safety_exit(self) -> Exit:
        """For commands whose work is done once the outputs are stored and the host is gone."""
        return self.exit if self.exit in (Exit.HELD, Exit.MAY_BE_BILLING) else Exit.SUCCEEDED

    @property
    def exit(self) -> Exit:
        """The command's exit code: the first row that holds."""
        if self.status in LIVE:
            return Exit.SUCCEEDED
        if self.publish_failure:
            return self.publish_failure.exit
        rows = {
            Exit.NO_HOST: self.no_host,
            Exit.HELD: self.status == "held",
            Exit.MAY_BE_BILLING: self.teardown not in ("confirmed", "kept"),
            Exit.JOB_FAILED: self.status != "succeeded" and not self.missing_outputs,
            Exit.BAD_OUTPUTS: bool(self.missing_outputs),
            Exit.GATE_MISSED: not all(verdict.passed for verdict in self.gates),
        }
        return next((code for code, holds in rows.items() if holds), Exit.SUCCEEDED)
