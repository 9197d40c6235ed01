"""A host that can't reach a folder here stores on its own machine, from where the run is copied."""

from facejob.base.errors import CorruptError
from facejob.base.parallel import in_order
from facejob.providers.registry import traits_of
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.runs.run import Run
from facejob.store.download import Download, describe
from facejob.store.layout import Records
from facejob.store.logs import chunks_after
from facejob.store.protocol import Source, Store
from facejob.store.registry import store_kind


def host_store(client: Client, spec: Spec) -> Store:
    """The store that the host will use."""
    if traits_of(spec.provider).has_staging_store and store_kind(spec.store).on_this_machine:
        return client.store(client.provider(spec.provider).staging_store())
    return client.store(spec.store)


def copy_from_staging(run: Run, result: Result) -> Records:
    """Data, then manifest, then result, as ever. Only then is the remote copy removed."""
    remote, home = run.primary, run.records(run.spec.store)

    def copy(key: str, size: int) -> None:
        source = Source(size, lambda offset, length: remote.store.get(key, offset, length))
        home.store.upload(key, source)

    if home.read(Result) != result:
        run.client.reporter.step("bringing the files home")
        manifest = remote.named_manifest(result.manifest)
        keys = {remote.prefix + entry.key for entry in manifest.files}
        keys |= {remote.prefix + result.manifest, *(chunk.key(remote) for chunk in chunks_after(remote, 0))}
        objects = [item for item in remote.store.list(remote.prefix) if item.key in keys]
        for _ in in_order(lambda item: copy(*item), objects, 4):
            pass
        if bad := Download(home, None).run(home.named_manifest(result.manifest).files).bad:
            raise CorruptError(f"on the way home, {describe(bad)}.")
        home.write(result)
    remote.store.delete_all(remote.prefix)
    run.entry.staging_store = None
    run.save(share=False)
    return home
