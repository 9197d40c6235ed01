"""A run in one row: all that a list filters, sorts and shows."""

import time
from dataclasses import dataclass
from typing import Any

from facejob.metrics.gates import Gate
from facejob.metrics.names import flat
from facejob.records.labels import Labels
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState

_SILENT_SECONDS = 86400


@dataclass(slots=True)
class Summary:
    run_id: str
    created_at: float
    name: str | None
    tags: list[str]
    note: str | None
    user: str | None
    job: str
    sample: bool
    provider: str
    sweep_id: str | None
    params: dict[str, Any]
    args: list[str]
    gated: list[str]
    """The metrics that its gates name."""
    reads: list[list[str]]
    """What it refers to in its store: a prefix, the path within it, and where that came from."""
    status: str
    metrics: dict[str, Any]
    """Flat. A live run has its latest."""
    seconds: float
    cost_usd: float = 0
    has_host: bool = False
    settled: bool = True
    """Only an edit or its removal can change it now."""
    silent: bool = False
    """It is not settled, but nothing has been heard of it for a day."""

    def relabel(self, labels: Labels) -> None:
        self.name, self.tags, self.note = labels.name, labels.tags, labels.note


def _summary(spec: Spec, status: str, metrics: dict[str, Any], seconds: float, *, sealed: bool) -> Summary:
    reads = [[prefix, given.member, given.source] for given in spec.inputs for prefix in given.prefixes.values()]
    if not sealed:  # What it has inherited from another run is noted there.
        inherited = filter(None, (spec.resume_prefix, *spec.resume_origins))
        reads += [[prefix, "", f"run:{spec.resume}"] for prefix in inherited if prefix.startswith("inputs/")]
    return Summary(
        spec.run_id,
        spec.created_at,
        spec.name,
        spec.tags,
        spec.note,
        spec.user,
        spec.job,
        spec.sample,
        spec.provider,
        spec.sweep,
        spec.params,
        spec.given_args,
        [Gate.parse(gate).metric for gate in spec.gates or spec.job_gates],
        reads,
        status,
        flat(metrics),
        round(seconds, 3),
    )


def of_sealed(spec: Spec, result: Result) -> Summary:
    """For a run that cost nothing and whose host is gone."""
    return _summary(spec, result.status, result.metrics, max(0, result.sealed_at - spec.created_at), sealed=True)


def of_state(run: Run, state: RunState) -> Summary:
    receipt, report = make_receipt(run, state, with_artifacts=False), state.result or state.heartbeat
    metrics = receipt.metrics or (report.metrics if report else {})
    summary = _summary(run.spec, state.status, metrics, sum(receipt.phases.values()), sealed=bool(state.result))
    summary.provider, summary.cost_usd = receipt.provider, receipt.cost.total_usd
    summary.has_host = state.teardown != "confirmed"
    summary.settled = not (summary.has_host or state.is_live or state.trouble)
    heard_at = state.result.sealed_at if state.result else state.heartbeat.at if state.heartbeat else 0
    is_old = time.time() - max(heard_at, run.spec.created_at) > _SILENT_SECONDS
    summary.silent = is_old and not (summary.settled or run.ours or state.trouble or state.host)
    return summary
