"""Putting a run's receipt together."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.text import some
from facejob.base.threads import in_background
from facejob.metrics.files import METRICS_FILE
from facejob.metrics.gates import Gate
from facejob.records.hosts import Attempt, Lease, Publications
from facejob.records.receipt import Cost, CostLine, Receipt, RestorePoint, Verdict
from facejob.records.spec import Spec
from facejob.runner.client import within
from facejob.runner.runs import artifacts
from facejob.runner.runs.cost import cost_lines, phases_of
from facejob.runner.runs.downloads import download_notes
from facejob.runner.runs.labels import first_labels, labels_of
from facejob.runner.runs.run import Run
from facejob.runner.runs.sharing import part_of
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.retry import ServiceError


def judge(spec: Spec, state: RunState, metrics: Mapping[str, Any], gates: Sequence[str] = ()) -> list[Verdict]:
    """By `gates`, or else those of the run, or else those of its job."""
    asked = gates or spec.gates
    objection = None if state.status == "succeeded" else f"the run's status is {state.status}"
    if spec.sample and not asked:
        objection = objection or "a sample run never passes its job's gate"
    return [Gate.parse(gate).judge(metrics, objection) for gate in asked or spec.job_gates]


def make_receipt(run: Run, state: RunState, *, with_artifacts: bool = True) -> Receipt:
    spec, result, attempt = run.spec, state.result, state.lease.attempt
    notes = [*(result.notes if result else ()), *filter(None, [state.trouble])]
    for failed in state.lease.attempts:
        notes += failure_notes(failed) if failed.failure and failed.host_id and run.traits.rents else []
    if attempt and attempt.offer.ends_at and state.teardown == "parked":
        notes.append(f"Recover it before {_timestamp(attempt.offer.ends_at)}, when its offer ends for good.")
    if state.to_do:
        notes.append(f"Left to do: {state.to_do}. Run `facejob runs wait {run.id}` or `facejob gc`.")
    files, published, point, labels = [], None, None, first_labels(spec)
    if with_artifacts:
        # A store that has failed the run is not waited for again.
        has_failed = (
            state.trouble or state.status == "held" or (state.records and state.records.store.url != spec.store)
        )
        edited = None if has_failed else in_background(lambda: labels_of(run))
        try:
            run.answer_seconds = run.answer_seconds if result else 2
            manifests = artifacts.manifests_of(run, state)
            point, versions = artifacts.restore_point(manifests), artifacts.versions_in(manifests)
            files = artifacts.current(versions)
            unfinished = [stored.entry.path for stored in versions if not stored.entry.complete]
            if unfinished and not state.is_live:
                notes.append(f"Stored as unfinished or suspect, and not in the restore point: {some(unfinished)}.")
            notes += download_notes(run, [stored.entry for stored in files]) if result else []
            published = state.records and state.records.read(Publications)
        except ServiceError as error:
            notes.append(f"The stored files can't be listed now: {error}")
        with suppress(ServiceError):
            labels = edited.result() if edited else labels
    metrics = result.metrics if result else {}
    # A sample run can't pass its job's gate, so that counts against it only if it is to be published.
    judged = not state.is_live and (spec.publish or spec.gates or not spec.sample)
    phases, digests = _phases(run, state), result.input_digests if result else {}
    until = state.lease.sharing.report.kept_until if state.lease.sharing else 0
    return Receipt(
        run_id=run.id,
        name=labels.name,
        tags=labels.tags,
        note=labels.note,
        user=spec.user,
        job=spec.job,
        command=spec.command,
        args=spec.given_args,
        status=state.status,
        reason=state.reason,
        exit_code=result.exit_code if result else state.heartbeat and state.heartbeat.exit_code,
        sample=spec.sample,
        params=spec.params,
        metrics=metrics,
        metric_sources=(result and result.metric_sources) or dict.fromkeys(metrics, METRICS_FILE),
        gates=judge(spec, state, metrics) if judged else [],
        artifacts=[artifacts.artifact_of(stored) for stored in files],
        restore_point=_restore_point(point, state),
        saving_behind=state.heartbeat.behind if state.heartbeat and not result else None,
        missing_outputs=result.missing_outputs if result else [],
        notes=notes,
        store=state.records.store.url if state.records else spec.store,
        provider=run.provider_name,
        host=attempt.offer if attempt and run.traits.rents else None,
        no_host=run.entry.none_found,
        teardown=state.teardown,
        teardown_confirmed_at=_timestamp(state.lease.confirmed_at) if state.lease.confirmed_at else None,
        lease_id=state.lease.lease_id or None,
        kept_until=_timestamp(until) if state.teardown == "kept" and until > time.time() else None,
        created_at=_timestamp(spec.created_at),
        phases={phase: round(seconds, 3) for phase, seconds in phases.items()},
        cost=_cost(run, state),
        code=spec.code,
        image=spec.image,
        image_digest=spec.image_digest,
        inputs=[given.model_copy(update={"digest": given.digest or digests.get(given.name)}) for given in spec.inputs],
        packages=result.packages if result else {},
        resumed_from=spec.resume,
        rerun_of=spec.rerun_of,
        earlier_tries=list(spec.earlier_tries),
        sweep_id=spec.sweep,
        published=published.commits if published else [],
    )


def failure_notes(attempt: Attempt) -> list[str]:
    offer = attempt.offer
    return [f"{offer.provider} {offer.gpu}: {attempt.failure}", *(f"its log: {line}" for line in attempt.log_tail)]


def current_receipt(run: Run) -> Receipt:
    state = look_at(run)
    ask_for_bill(run, state)
    return make_receipt(run, state)


def own_cost(run: Run, state: RunState) -> float:
    """Without its earlier tries."""
    return _cost(run, state).total_usd - sum(run.spec.earlier_tries.values())


def _restore_point(stored: artifacts.StoredPoint | None, state: RunState) -> RestorePoint | None:
    """Its age is by the host's clock, up to the last that was heard of the job."""
    if not stored or not stored.point.weight:
        return None
    report = state.result or state.heartbeat
    heard_at = (report and report.job_ended_at) or (state.heartbeat and state.heartbeat.at) or stored.point.at
    return RestorePoint(
        saved_at=_timestamp(stored.point.at),
        age_seconds=round(max(0, heard_at - stored.point.at), 3),
        files=len(stored.files),
        size=sum(file.entry.size for file in stored.files),
    )


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(min(max(seconds, 0), 2**33), UTC).isoformat(timespec="seconds")


def _phases(run: Run, state: RunState) -> dict[str, float]:
    return phases_of(run.spec, replace(state, lease=part_of(state.lease, run.id, time.time()).own))


def _cost(run: Run, state: RunState) -> Cost:
    lines = [
        CostLine(item=f"earlier try {name}", seconds=0, usd_per_hour=0, usd=usd)
        for name, usd in run.spec.earlier_tries.items()
    ]
    own = _lines_of_part(run, state)
    lines += own
    billed = [attempt.billed_usd for attempt in state.lease.attempts if attempt.host_id]
    provider_usd = sum(filter(None, billed)) if billed and None not in billed else None
    if provider_usd and state.lease.sharing:
        whole = sum(line.usd for line in cost_lines(state.lease, {}, rents=True))
        provider_usd = round(provider_usd * sum(line.usd for line in own) / whole, 6) if whole else None
    return Cost(total_usd=round(sum(entry.usd for entry in lines), 6), lines=lines, provider_usd=provider_usd)


def _lines_of_part(run: Run, state: RunState) -> list[CostLine]:
    part, rents = part_of(state.lease, run.id, time.time()), run.traits.rents
    lines = cost_lines(part.own, phases_of(run.spec, replace(state, lease=part.own)), rents=rents)
    idle = [line for spell in part.idle for line in cost_lines(Lease(attempts=[spell]), {}, rents=rents)]
    if billed := [line for line in idle if line.item in ("teardown", "recovery")]:
        seconds, usd = (round(sum(getattr(line, name) for line in billed), 6) for name in ("seconds", "usd"))
        item = "kept" if run.spec.keep else "teardown"
        lines.append(CostLine(item=item, seconds=seconds, usd_per_hour=billed[0].usd_per_hour, usd=usd))
    return lines + [line for line in idle if line not in billed]


def ask_for_bill(run: Run, state: RunState) -> None:
    """Providers take up to an hour to have a figure, so it is asked for anew each time."""
    if not run.traits.rents or state.lease.teardown != "confirmed":
        return
    for attempt in state.lease.attempts:
        with suppress(FacejobError):
            if host_id := attempt.host_id:
                provider = run.client.provider(attempt.offer.provider)
                attempt.billed_usd = within(5, "", lambda: provider.billed(host_id, attempt.created_at))  # noqa: B023
