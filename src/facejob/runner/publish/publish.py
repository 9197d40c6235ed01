"""Publishing a run's model to the Hugging Face Hub, if it passes its gate."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from facejob.base.errors import CorruptError, FacejobError
from facejob.records.hosts import Publication, Publications
from facejob.records.receipt import Receipt, Verdict
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.publish.model_files import rivals_of
from facejob.runner.publish.selection import CARD, Outputs
from facejob.runner.runs import artifacts
from facejob.runner.runs.artifacts import Stored
from facejob.runner.runs.metrics import final_metrics_of
from facejob.runner.runs.receipt import judge
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.download import describe


@dataclass
class Published:
    repo: str
    verdicts: list[Verdict]
    objection: str | None = None
    files: dict[str, Stored] = field(default_factory=dict)
    """By their paths in the repository."""
    adds_card: bool = False
    publication: Publication | None = None

    @property
    def passed(self) -> bool:
        return not self.objection and all(verdict.passed for verdict in self.verdicts)


def check_intent(repo: str, *, gated: bool, no_gate: bool) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", repo, re.ASCII) or re.search(r"--|\.\.|[.-](/|$)", repo):
        raise FacejobError(f"{repo} is not a model repository's name. Write OWNER/NAME.")
    if not gated and not no_gate:
        raise FacejobError("there is no gate. Give one, such as --gate 'accuracy>=0.9', or say --no-gate.")


def check_rights(client: Client, repo: str, *, public: bool) -> None:
    from facejob.runner.publish.hub_repo import HubRepo

    if HubRepo(repo).open(public=public):
        client.reporter.note(f"{repo} is public: anyone will be able to download what is published.")


def publish(
    run: Run,
    repo: str,
    *,
    gates: Sequence[str] = (),
    model: Sequence[str] = (),
    include: Sequence[str] = (),
    no_gate: bool = False,
    public: bool = False,
    dry_run: bool = False,
) -> Published:
    spec, state = run.spec, look_at(run)
    check_intent(repo, gated=bool(gates or spec.gates or spec.job_gates), no_gate=no_gate)
    if state.trouble and not state.result:
        raise FacejobError(state.trouble)
    files = artifacts.current(artifacts.stored_versions(run, state)) if state.result else []
    metrics = _stored_metrics(spec, state, files)
    outcome = Published(repo, judge(spec, state, metrics, gates))
    if state.status != "succeeded":
        outcome.objection = f"the run's status is {state.status}"
        return outcome
    outcome.files = _chosen(run, files, model, include)
    outcome.adds_card = CARD not in outcome.files
    if dry_run or not outcome.passed:
        return outcome

    from facejob.runner.publish.hub_repo import HubRepo
    from facejob.runner.publish.model_card import GENERATED, generic_card

    run.client.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=run.client.cache) as name:
        folder, hub = Path(name), HubRepo(repo)
        run.client.reporter.step("fetching and checking the files")
        if bad := artifacts.download([_moved(stored, path) for path, stored in outcome.files.items()], folder).bad:
            raise CorruptError(f"in run {run.id}, {describe(bad)}. Nothing was published.")
        check_rights(run.client, repo, public=public)
        paths = list(outcome.files)
        # A card that a person wrote stays.
        outcome.adds_card = outcome.adds_card and GENERATED in (hub.text(CARD) or GENERATED)
        if outcome.adds_card:
            (folder / CARD).write_text(generic_card(spec, metrics, outcome.verdicts, paths, repo), encoding="utf-8")
            paths.append(CARD)
        run.client.reporter.step(f"publishing to {repo}")
        verdicts = "\n".join(f"{verdict.gate}: {verdict.detail}" for verdict in outcome.verdicts)
        commit, url = hub.commit(folder, paths, rivals_of(paths), f"Publish facejob run {run.id}", verdicts)
    assert state.records
    record = state.records.read(Publications) or Publications()
    outcome.publication = next(
        (known for known in record.commits if (known.repo, known.commit) == (repo, commit)), None
    )
    if not outcome.publication:
        outcome.publication = Publication(repo=repo, commit=commit, url=url, at=time.time(), files=paths)
        state.records.write(Publications(commits=[*record.commits, outcome.publication]))
    return outcome


def publish_as_intended(run: Run, receipt: Receipt) -> None:
    assert run.spec.publish
    try:
        outcome = publish(run, run.spec.publish, no_gate=True)
    except FacejobError as error:
        again = f"facejob publish {run.id} {run.spec.publish}"
        raise type(error)(f"{error} The outputs are stored. To try again: {again}") from None
    receipt.gates, receipt.published = outcome.verdicts, [*filter(None, [outcome.publication])]


def _stored_metrics(spec: Spec, state: RunState, files: Sequence[Stored]) -> dict[str, object]:
    """The files' checked bytes are judged, not the result's copy. Only the host knew which values it had inherited."""
    final, own = final_metrics_of(spec, files), state.result.metrics if state.result else {}
    return {name: value for name, value in final.values.items() if name in own}


def _chosen(run: Run, files: list[Stored], model: Sequence[str], include: Sequence[str]) -> dict[str, Stored]:
    by_name = {stored.entry.name: stored for stored in files if not stored.entry.link}
    also = artifacts.choose(run, list(by_name.values()), include, None) if include else []
    placed = Outputs(by_name, {name for name, stored in by_name.items() if stored.entry.inherited}).place(
        declared=run.spec.published, required=run.spec.outputs, named=model, also=[stored.entry.name for stored in also]
    )
    for entry in (by_name[name].entry for name in placed.values()):
        if entry.path_hex:
            raise FacejobError(f"the Hub can't take a file called {entry.path}: its name is not UTF-8.")
        if not entry.complete:
            raise CorruptError(f"{entry.path} of run {run.id} was not written to its end. Nothing was published.")
    return {path: by_name[name] for path, name in placed.items()}


def _moved(stored: Stored, path: str) -> Stored:
    return stored._replace(entry=replace(stored.entry, path=path))
