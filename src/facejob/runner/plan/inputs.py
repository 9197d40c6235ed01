"""Checking a run's inputs, and putting them where its host can get them."""

import tempfile
from pathlib import Path

from facejob.base.errors import CorruptError, FacejobError
from facejob.inputs.local_tree import Memory, scan
from facejob.inputs.protocol import Preparation
from facejob.inputs.registry import source_of
from facejob.inputs.uploads import Upload
from facejob.providers.traits import Traits
from facejob.records.manifest import tree_digest
from facejob.records.spec import Input
from facejob.runner.client import Client
from facejob.runner.hosts.teardown import settle
from facejob.runner.runs import artifacts
from facejob.runner.runs.lookup import find_run, runs_of_sweep
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.store.download import describe
from facejob.store.layout import run_prefix
from facejob.store.protocol import NotFound, Store


def prepare_input(client: Client, given: Input, typed: str, store: Store, traits: Traits) -> Input:
    preparation = Preparation(
        store=store,
        cache=client.cache,
        show=client.reporter.step,
        host_shares_our_disk=traits.shares_our_disk,
        host_is_a_container=traits.uses_containers,
        find_outputs=lambda named: _from_runs(client, named, store),
    )
    return source_of(given).prepare(given, typed, preparation)


def _from_runs(client: Client, given: Input, store: Store) -> Input:
    kind, _, rest = given.source.partition(":")
    typed = rest.partition("/")[0]
    if kind == "run":
        runs = {"": find_run(client, typed)}
    elif given.member:
        raise FacejobError("a sweep is given whole: write sweep:ID with no path.")
    else:
        cells = runs_of_sweep(client, typed)[1]
        runs = {run.id: run for run in cells if run and settle(run).status == "succeeded"}
        if len(runs) < len(cells):
            client.reporter.note(f"only {len(runs)} of the {len(cells)} cells of sweep {typed} have succeeded.")
        if not runs:
            raise FacejobError(f"no cell of sweep {typed} has succeeded. Run the sweep again first.")
    prefixes, hashes, size = {}, [], 0
    for subfolder, run in runs.items():
        prefixes[subfolder], files = outputs_in(store, run, given.member)
        hashes += [(f"{subfolder}/{stored.entry.name}".lstrip("/"), stored.entry.sha256) for stored in files]
        size += sum(stored.entry.size for stored in files)
    source = f"run:{runs[''].id}/{given.member}".rstrip("/") if kind == "run" else given.source
    return given.model_copy(
        update={"source": source, "prefixes": prefixes, "digest": tree_digest(hashes), "size": size}
    )


def ended_state(run: Run) -> RunState:
    state = settle(run)
    if state.is_live or state.status == "held":
        remedy = f"facejob {'runs wait' if state.is_live else 'recover'} {run.id}"
        raise FacejobError(f"run {run.id} is still {state.status}. Run `{remedy}` first.")
    return state


def outputs_in(store: Store, run: Run, member: str = "") -> tuple[str, list[artifacts.Stored]]:
    """A prefix in `store` with the run's last complete files. They are copied there if need be."""
    state = ended_state(run)
    versions = artifacts.stored_versions(run, state)
    files = [s for s in artifacts.current(versions) if s.entry.complete and s.entry.is_within(member)]
    if not files:
        raise NotFound(f"run {run.id} has no complete {member or 'files'}. See `facejob artifacts list {run.id}`.")
    is_there = all(stored.records.store is store and not stored.entry.origin for stored in files)
    if is_there and (state.records or run.primary).store is store:
        return run_prefix(run.id), files
    return copy_into(store, run, files), files


def copy_into(store: Store, run: Run, files: list[artifacts.Stored]) -> str:
    """As an uploaded input. Returns its prefix."""
    run.client.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=run.client.cache) as folder:
        if bad := artifacts.download(files, Path(folder)).bad:
            raise CorruptError(f"in run {run.id}, {describe(bad)}.")
        return Upload.of(scan(Path(folder)), Memory(None), run.client.reporter.step).to(store)
