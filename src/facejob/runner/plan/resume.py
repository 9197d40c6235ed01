"""Finding the restore point that a new run goes on from."""

from contextlib import suppress
from typing import Any, NamedTuple

from facejob.base.errors import FacejobError
from facejob.records.ids import next_run_id
from facejob.records.spec import Spec
from facejob.runner.hosts.staging_store import host_store
from facejob.runner.plan.inputs import copy_into, ended_state
from facejob.runner.runs import artifacts
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.run import Run
from facejob.store.layout import Records, run_records
from facejob.store.protocol import NotFound, Store


class Inheritance(NamedTuple):
    spec_changes: dict[str, Any]
    size: int


def inheritance(store: Store, run: Run) -> Inheritance:
    """The run's restore point as a host that reads `store` can get it. Raises NotFound if there is none."""
    state = ended_state(run)
    point = artifacts.restore_point(artifacts.manifests_of(run, state))
    if not point:
        # It was lost before it had taken over the point that it was given.
        if run.spec.resume and run.spec.resume != run.id and (earlier := open_run(run.client, run.spec.resume)):
            return inheritance(store, earlier)
        raise NotFound(f"run {run.id} has no restore point. See `facejob artifacts list {run.id}`.")
    origins = {stored.entry.origin for stored in point.files if stored.entry.origin}
    # A host could name any run here, and the next host would be allowed to read it.
    if point.records.store is store and origins <= set(run.spec.read_prefixes):
        prefix = point.records.prefix
    else:
        prefix, origins = copy_into(store, run, point.files), set()
    changes = {"resume_prefix": prefix, "resume_origins": sorted(origins), "earlier_folders": point.folders}
    return Inheritance({"resume": run.id, **changes}, sum(stored.entry.size for stored in point.files))


def continuing(run: Run, spec: Spec) -> Spec:
    """The spec under the next id, going on from the run's restore point if it has one."""
    changes: dict[str, object] = {"run_id": next_run_id(run.id)}
    with suppress(NotFound):
        changes |= inheritance(host_store(run.client, spec), run).spec_changes
    return spec.model_copy(update=changes)


def claim_inheritance(store: Store, spec: Spec) -> None:
    for prefix in _borrowed(spec):
        Records(store, prefix).add_heir(spec.run_id)


def _borrowed(spec: Spec) -> list[str]:
    return [prefix for prefix in (spec.resume_prefix, *spec.resume_origins) if prefix and prefix.startswith("runs/")]


class HasHeir(FacejobError):
    def __init__(self, run_id: str, heirs: list[str]) -> None:
        self.heirs = heirs
        super().__init__(
            f"run {heirs[0]} goes on from run {run_id}, and its restore point is still among these files. "
            f"Let it finish, or remove it first: `facejob runs rm {heirs[0]}`."
        )


def check_has_no_heirs(run: Run) -> None:
    """A run that goes on from this one uses its files until it has sealed its own copies."""
    heirs = []
    for records in map(run.records, run.store_urls):
        for heir_id in records.heirs():
            heir = run_records(records.store, heir_id)
            spec = heir.read(Spec)
            if spec and records.prefix in _borrowed(spec) and _still_refers(run, heir, heir_id):
                heirs.append(heir_id)
    if heirs:
        raise HasHeir(run.id, heirs)


def _still_refers(run: Run, heir: Records, heir_id: str) -> bool:
    if (opened := open_run(run.client, heir_id)) and (found := opened.result()[0]) and found[0].store is heir.store:
        return False
    manifest = heir.latest_manifest()
    prefix = run_records(heir.store, run.id).prefix
    return not manifest or any(entry.origin == prefix for entry in manifest.files)
