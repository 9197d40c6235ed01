"""A host that can't reach the user's store keeps the run on its own machine, from where the run is copied."""

from facejob.providers.registry import traits_of
from facejob.records.launch import Access
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.runs.run import Run
from facejob.store.copying import copy_sealed_run
from facejob.store.layout import Records
from facejob.store.protocol import Store
from facejob.store.registry import store_kind


def host_store(client: Client, spec: Spec) -> Store:
    """The store that the host will use."""
    if traits_of(spec.provider).has_staging_store:
        provider = client.provider(spec.provider)
        if store_kind(spec.store).on_this_machine or not provider.reaches_stores:
            return client.store(provider.staging_store())
    return client.store(spec.store)


def copy_from_staging(run: Run, result: Result) -> Records:
    """The remote copy is removed only once all of it is verified at home."""
    remote, home = run.primary, run.records(run.spec.store)
    if home.read(Result) != result:
        run.client.reporter.step("bringing the files home")
        if not (_sent_from_there(run, home.store) and home.read(Result) == result):
            copy_sealed_run(remote, home, result)
    remote.store.delete_all(remote.prefix)
    run.entry.staging_store = None
    run.save(share=False)
    return home


def _sent_from_there(run: Run, home: Store) -> bool:
    if not run.provider or store_kind(home.url).on_this_machine:
        return False
    return run.provider.deliver(run.id, Access(url=home.portable_url(), credentials=home.own_credentials()))
