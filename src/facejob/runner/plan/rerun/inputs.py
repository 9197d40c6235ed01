"""Giving a new run the very files that an earlier one had."""

import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from facejob.base.errors import FacejobError
from facejob.inputs.local_tree import Memory, scan
from facejob.inputs.registry import INPUTS, path_here, source_of
from facejob.inputs.uploads import Upload
from facejob.providers.traits import Traits
from facejob.records.spec import Input
from facejob.runner.plan.inputs import prepare_input
from facejob.runner.runs.run import Run
from facejob.store.layout import Records, input_prefix
from facejob.store.protocol import Store


def check_usable(run: Run, given: Input) -> None:
    """A store's word opens no file of this machine, and sends none of its keys to another server."""
    path, address = path_here(given), urlsplit(given.source)
    names_a_server = "endpoint=" in address.query and address.query != urlsplit(run.client.store_url).query
    if not run.ours and (path or names_a_server):
        raise _unusable(run, given, "is not in the store, and the run is not from this machine")
    if path and not path.exists():
        raise _unusable(run, given, "was used in place, and is no longer there")


def same_input(run: Run, given: Input, store: Store, traits: Traits) -> Input:
    """As the host that reads `store` can get it."""
    if given.prefixes and not given.source.startswith(("run:", "sweep:")):
        return _same_upload(run, given, store, traits)
    try:
        now = prepare_input(run.client, given, given.source, store, traits)
    except FacejobError as error:
        raise _unusable(run, given, f"can't be had ({str(error).rstrip('.')})") from None
    if (now.digest, now.version) == (given.digest, given.version) or not (given.digest or given.version):
        return now
    if (kind := INPUTS.find(given.kind)) and kind.keeps_versions:
        return given
    raise _unusable(run, given, "has changed since")


def _same_upload(run: Run, given: Input, store: Store, traits: Traits) -> Input:
    def has_it(candidate: Store) -> bool:
        records = Records(candidate, given.prefixes.get("", ""))
        is_first = records.prefix == input_prefix(given.digest or "")
        return bool(records.manifest_names() and (is_first or records.input_version(given.digest or "")))

    client, home = run.client, run.client.store(run.spec.store)
    if has_it(store):
        return given
    if has_it(home):
        client.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=client.cache) as folder:
            path = source_of(given).fetch(given, None, home, Path(folder)).path
            prefix = Upload.of(scan(path), Memory(None), client.reporter.step).to(store)
        return given.model_copy(update={"prefixes": {"": prefix}})
    # It went to the host's own disk.
    original = Input(name=given.name, kind="local", source=given.source, digest=given.digest)
    check_usable(run, original)
    return same_input(run, original, store, traits)


def _unusable(run: Run, given: Input, why: str) -> FacejobError:
    return FacejobError(
        f"the input {given.name} of run {run.id}, {given.source}, {why}. "
        f"Say what to use: --input {given.name}={given.source}"
    )
