"""Copying a sealed run from one store to another."""

from facejob.base.errors import CorruptError
from facejob.base.parallel import in_order
from facejob.records.progress import Result
from facejob.store.download import Download, describe
from facejob.store.layout import Records
from facejob.store.logs import chunks_after
from facejob.store.protocol import Listed, Source


def copy_sealed_run(staged: Records, home: Records, result: Result) -> None:
    """Data, then manifest, then result, as ever."""

    def copy(item: Listed) -> None:
        home.store.upload(item.key, Source(item.size, lambda at, length: staged.store.get(item.key, at, length)))

    manifest = staged.named_manifest(result.manifest)
    keys = {staged.prefix + entry.key for entry in manifest.files}
    keys |= {staged.prefix + result.manifest, *(chunk.key(staged) for chunk in chunks_after(staged, 0))}
    for _ in in_order(copy, [item for item in staged.store.list(staged.prefix) if item.key in keys], 4):
        pass
    if bad := Download(home, None).run(home.named_manifest(result.manifest).files).bad:
        raise CorruptError(f"on the way home, {describe(bad)}.")
    home.write(result)
