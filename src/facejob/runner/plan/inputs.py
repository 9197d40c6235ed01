"""Checking a run's inputs, and putting them where its host can get them."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from facejob.base.errors import CorruptError, FacejobError
from facejob.inputs.local_tree import digest_of_tree, scan, upload_once
from facejob.records.manifest import tree_digest
from facejob.records.spec import Input
from facejob.runner.client import Client
from facejob.runner.runs import artifacts
from facejob.runner.runs.lookup import find_run, runs_of_sweep
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState
from facejob.runner.runs.status import observe
from facejob.store.download import describe
from facejob.store.layout import run_prefix
from facejob.store.protocol import NotFound, Store
from facejob.store.retry import RetryBudget


def prepare_input(client: Client, given: Input, typed: str, store: Store, *, provider: str) -> Input:
    """Add its digest and size, and upload it if the host can't reach it where it is."""
    if given.kind == "local":
        tree = scan(Path(given.source))
        if not tree.files:
            raise FacejobError(f"the input {given.name} is {given.source}, which has no files.")
        digest = digest_of_tree(client, tree)
        given = given.model_copy(update={"digest": digest, "size": tree.size})
        if provider == "local" or (provider == "docker" and not tree.links_lead_out):
            return given
        prefixes, member = (
            {"": upload_once(client, tree, digest, store)},
            "" if tree.path.is_dir() else tree.path.name,
        )
        return given.model_copy(update={"kind": "stored", "prefixes": prefixes, "member": member})
    if given.kind == "stored":
        return _from_runs(client, given, store)
    return given.model_copy(update=_look_up(given, typed))


def _look_up(given: Input, typed: str) -> Mapping[str, object]:
    from facejob.inputs.remote import HubSource, s3_objects, web_response

    if given.kind == "s3":
        return {"size": sum(item.size for item in s3_objects(given.source, None)[1])}
    if given.kind == "https":

        def length() -> int:
            with web_response(typed.partition("#")[0]) as response:
                return int(response.headers.get("Content-Length", 0))

        return {"size": RetryBudget(10).call(length)}
    from facejob.base.secrets import find_secret
    from facejob.store.backends.hub_client import hub_api, translating

    source = HubSource.parse(given.source)

    def pinned() -> Mapping[str, object]:
        with translating(given.source):
            api = hub_api(find_secret("HF_TOKEN"))
            info = api.repo_info(source.repo, repo_type=source.kind, revision=source.revision, files_metadata=True)
        files = [
            f
            for f in getattr(info, "siblings", None) or ()
            if not source.path or f"{f.rfilename}/".startswith(f"{source.path}/")
        ]
        if not files:
            raise NotFound(f"{source.repo} has no {source.path or 'files'}.")
        return {"digest": info.sha, "size": sum(file.size or 0 for file in files)}

    return RetryBudget(10).call(pinned)


def _from_runs(client: Client, given: Input, store: Store) -> Input:
    kind, _, rest = given.source.partition(":")
    typed = rest.partition("/")[0]
    if kind == "run":
        runs = {"": find_run(client, typed)}
    elif given.member:
        raise FacejobError("a sweep is given whole: write sweep:ID with no path.")
    else:
        cells = runs_of_sweep(client, typed)[1]
        runs = {run.id: run for run in cells if run and observe(run).status == "succeeded"}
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
    state = observe(run)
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
        tree = scan(Path(folder))
        return upload_once(run.client, tree, digest_of_tree(run.client, tree), store)
