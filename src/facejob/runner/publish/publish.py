"""Publishing a run's model to the Hugging Face Hub, if it passes its gate."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.globs import Globs
from facejob.base.text import some
from facejob.metrics.files import METRICS_FILE
from facejob.records.hosts import Publication, Publications
from facejob.records.receipt import Receipt, Verdict
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.runs import artifacts
from facejob.runner.runs.artifacts import Stored
from facejob.runner.runs.metrics import final_metrics_of
from facejob.runner.runs.receipt import judge
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import look_at
from facejob.store.download import describe

CARD = "README.md"
_MODEL_SUFFIXES = "safetensors pt pth bin onnx gguf h5 keras npz msgpack model"
_MODEL_FILES = Globs(
    [
        *(f"*.{suffix}" for suffix in _MODEL_SUFFIXES.split()),
        "*config.json",
        "*.index.json",
        "tokenizer*",
        "vocab.*",
        "merges.txt",
    ],
    anywhere=True,
)
_TRAINING_STATE = re.compile(r"optim|schedul|checkpoint|ckpt|rng|scaler|train(er|ing)_|(^|/)last\b", re.IGNORECASE)
_PHOTOS_AND_LOGS = re.compile(r"\.(jpe?g|png|gif|webp|bmp|tiff?|heic|mp4|log|out)$|tfevents", re.IGNORECASE)


@dataclass
class Published:
    repo: str
    verdicts: list[Verdict]
    objection: str | None = None
    files: list[Stored] = field(default_factory=list)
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
    outcome.files = _chosen(run, [stored for stored in files if stored.entry.complete], include)
    outcome.adds_card = all(stored.entry.path != CARD for stored in outcome.files)
    if dry_run or not outcome.passed:
        return outcome

    from facejob.runner.publish.hub_repo import HubRepo
    from facejob.runner.publish.model_card import GENERATED, generic_card

    run.client.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=run.client.cache) as name:
        folder, hub = Path(name), HubRepo(repo)
        run.client.reporter.step("fetching and checking the files")
        if bad := artifacts.download(outcome.files, folder).bad:
            raise CorruptError(f"in run {run.id}, {describe(bad)}. Nothing was published.")
        check_rights(run.client, repo, public=public)
        paths = [stored.entry.path for stored in outcome.files]
        # A card that a person wrote stays.
        outcome.adds_card = outcome.adds_card and GENERATED in (hub.text(CARD) or GENERATED)
        if outcome.adds_card:
            (folder / CARD).write_text(generic_card(spec, metrics, outcome.verdicts, paths, repo), encoding="utf-8")
            paths.append(CARD)
        run.client.reporter.step(f"publishing to {repo}")
        verdicts = "\n".join(f"{verdict.gate}: {verdict.detail}" for verdict in outcome.verdicts)
        commit, url = hub.commit(folder, paths, f"Publish facejob run {run.id}", verdicts)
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


def _chosen(run: Run, files: list[Stored], include: Sequence[str]) -> list[Stored]:
    spec = run.spec
    asked = {stored.entry.name for stored in artifacts.choose(run, files, include, None)} if include else set()
    declared, required = Globs(spec.published), Globs(spec.outputs)

    def is_wanted(name: str) -> bool:
        if spec.published:
            return name in declared
        if name in (CARD, METRICS_FILE) or (name in spec.outputs and name in _MODEL_FILES):
            return True
        is_private = _TRAINING_STATE.search(name) or _PHOTOS_AND_LOGS.search(name)
        return (name in _MODEL_FILES or name in required) and not is_private

    chosen = [stored for stored in files if stored.entry.name in asked or is_wanted(stored.entry.name)]
    if {stored.entry.path for stored in chosen} <= {CARD, METRICS_FILE}:
        names = some(stored.entry.path for stored in files) or "no files"
        raise FacejobError(f"run {run.id} has nothing that looks like a model ({names}). Name it with --include.")
    if odd := [stored.entry.path for stored in chosen if stored.entry.path_hex]:
        raise FacejobError(f"the Hub can't take a file called {odd[0]}: its name is not UTF-8.")
    return chosen
